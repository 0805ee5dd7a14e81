"""The catalog at one moment, and the limits that it gives a queue."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from celery_watermarks.facts import Override
from celery_watermarks.limits import Limits, matching, resolve
from celery_watermarks.store.keys import unescape


@dataclass(frozen=True)
class Snapshot:
    epoch: bytes
    revision: int
    spread: int
    patterns: dict[str, Limits]
    declared: dict[str, Limits]
    overrides: dict[str, Override]
    """Those that have not ended."""
    now: float
    """By Redis's clock."""
    paused_tasks: dict[str, float]
    """Since when each has been."""

    @classmethod
    def of(cls, fields: Mapping[bytes, bytes], now: float) -> Snapshot:
        entries: dict[bytes, dict[str, Limits]] = {b"pattern": {}, b"declared": {}}
        overrides, paused_tasks = {}, {}
        for field, value in fields.items():
            kind, _, name = field.partition(b":")
            stamp, _, limits = value.partition(b" ")
            if kind in entries and limits:
                entries[kind][unescape(name)] = Limits.from_json(limits)
            elif kind == b"override" and (ends_at := int(stamp) / 1000) > now:
                overrides[unescape(name)] = Override(unescape(name), json.loads(limits), ends_at)
            elif kind == b"paused":
                paused_tasks[unescape(name)] = int(stamp) / 1000
        return cls(
            epoch=fields.get(b"epoch", b""),
            revision=int(fields.get(b"revision", 0)),
            spread=int(fields.get(b"spread", 0)),
            patterns=entries[b"pattern"],
            declared=entries[b"declared"],
            overrides=overrides,
            now=now,
            paused_tasks=paused_tasks,
        )

    def configured(self, queue: str) -> Limits:
        return resolve(queue, self.patterns, self.declared.get(queue))

    def stored_for(self, queue: str, configured: Limits | None = None) -> str:
        """A queue's limits as its `meta` holds them.

        Overrides stack, and each ends with no process alive. So there is a whole set of limits for
        each stretch of time until another has ended, and scripts take the first that has not.
        """
        configured = configured or self.configured(queue)
        stack = [self.overrides[pattern] for pattern in matching(queue, self.overrides)]
        stretches = []
        for ends_at in sorted({override.ends_at for override in stack}):
            limits, lasting = configured, [one for one in stack if one.ends_at >= ends_at]
            for override in reversed(lasting):
                limits = limits.overridden(override.limits)
            ending = {"ends": round(ends_at * 1000), "override": asdict(lasting[0])}
            stretches.append(limits.to_dict() | ending)
        return json.dumps(configured.to_dict() | ({"overrides": stretches} if stack else {}))


def in_force(stored: str | bytes, now_ms: int) -> tuple[Limits, Override | None]:
    """Reads what `stored_for` wrote, as `lua/include/queue.lua` does."""
    configured = json.loads(stored)
    for stretch in configured.get("overrides", ()):
        if stretch["ends"] > now_ms:
            return Limits.from_dict(stretch), Override(**stretch["override"])
    return Limits.from_dict(configured), None
