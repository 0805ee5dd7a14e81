"""A queue's limits: how they are written in the settings, and which ones apply to a name."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

from celery_watermarks import values
from celery_watermarks.errors import ConfigurationError

OVERFLOW_POLICIES = ("reject-publish", "reject-publish-dlx", "drop-head")
MAILBOX_PREFIX = "mailbox:"

# The marks on a queue's dead letters, as in `lua/include/dead_marks.lua`.
_SOFT_DEAD = {"max_dead": 100_000, "max_dead_bytes": 256_000_000}
_HARD_DEAD_BYTES = 1_000_000_000
# Format 1 stored the soft marks as every queue's bounds. With this key they are the user's own.
_DEAD_BOUNDS_ARE_SET = "dead_bounds_are_set"

_WILDCARD = re.compile(r"\*|\?|\[!?.[^\]]*\]")
_CEILINGS = {"hard": "ceiling", "hard_bytes": "ceiling_bytes"}
_LEAST_WEIGHT, _MOST_WEIGHT = 0.01, 100
_MOST_WEIGHTS = 1_000


def _weights(name: str, given: object) -> dict[str, float] | None:
    if not isinstance(given, Mapping) or len(given) > _MOST_WEIGHTS:
        values.refuse(name, given, f"a dict such as {{'acme': 3}}, of {_MOST_WEIGHTS:,} at most")
    return {
        # Scripts could not read the JSON of half a surrogate pair.
        values.key(f"A tenant in {name}", "" if tenant is None else tenant)
        .encode(errors="replace")
        .decode(): values.number(f"{name}[{tenant!r}]", weight, _LEAST_WEIGHT, _MOST_WEIGHT)
        for tenant, weight in given.items()
    } or None


_READERS: dict[str, Callable[[str, object], object]] = {
    "soft": partial(values.count, least=1),
    "hard": values.count,
    "hard_bytes": values.size,
    "ceiling": values.count,
    "ceiling_bytes": values.size,
    "overflow": partial(values.choice, choices=OVERFLOW_POLICIES),
    "count_scheduled": values.flag,
    "enforce": values.flag,
    "max_dead": partial(values.count, least=1),
    "max_dead_bytes": values.size,
    "tenant_hard": values.count,
    "tenant_weights": _weights,
    "soft_wait": partial(values.seconds, least=0.001),
    "hard_wait": partial(values.seconds, least=0.001),
}


@dataclasses.dataclass(frozen=True)
class Limits:
    """The value of one pattern. `None` is no limit."""

    soft: int | None = None
    hard: int | None = None
    hard_bytes: int | None = None
    ceiling: int | None = None
    ceiling_bytes: int | None = None
    overflow: str = "reject-publish"
    count_scheduled: bool = True
    enforce: bool = True
    max_dead: int | None = None
    max_dead_bytes: int | None = None
    tenant_hard: int | None = None
    tenant_weights: Mapping[str, float] | None = dataclasses.field(default=None, hash=False)
    soft_wait: float | None = None
    hard_wait: float | None = None

    @property
    def refuses(self) -> bool:
        marks = (self.hard, self.hard_bytes, self.hard_wait)
        return self.enforce and any(mark is not None for mark in marks)

    def hard_dead_mark(self, maxmemory: int) -> int:
        """The size of dead letters past which the queue refuses ordinary sends."""
        return maxmemory // 4 if maxmemory else max(_HARD_DEAD_BYTES, self.max_dead_bytes or 0)

    def dead_state(
        self, letters: int, size: int, maxmemory: int
    ) -> Literal["ok", "soft", "saturated"]:
        if size > (hard := self.hard_dead_mark(maxmemory)):
            return "saturated"
        too_many = self.max_dead is None and letters > _SOFT_DEAD["max_dead"]
        too_large = self.max_dead_bytes is None and size > min(
            _SOFT_DEAD["max_dead_bytes"], hard // 2
        )
        return "soft" if too_many or too_large else "ok"

    def with_ceilings(self) -> Limits:
        def ceiling(given: int | None, hard: int | None) -> int | None:
            return given if given is not None or hard is None else 2 * hard

        return dataclasses.replace(
            self,
            ceiling=ceiling(self.ceiling, self.hard),
            ceiling_bytes=ceiling(self.ceiling_bytes, self.hard_bytes),
        )

    def with_hard_marks_of(self, declared: Limits) -> Limits:
        limits = self
        if declared.hard is not None:
            soft = None if self.soft is None else min(self.soft, declared.hard) or None
            limits = dataclasses.replace(limits, soft=soft, hard=declared.hard, ceiling=None)
        if declared.hard_bytes is not None:
            limits = dataclasses.replace(limits, hard_bytes=declared.hard_bytes, ceiling_bytes=None)
        return limits

    def overridden(self, changes: Mapping[str, Any]) -> Limits:
        """A ceiling keeps its ratio to its hard mark, and the marks stay in order."""
        new = {**vars(self), **{key: changes[key] for key in changes if key in _READERS}}
        for mark, ceiling in _CEILINGS.items():
            old_mark, old_ceiling = getattr(self, mark), getattr(self, ceiling)
            if new[mark] is None:
                new[ceiling] = None
            elif ceiling in changes:
                given = 2 * new[mark] if new[ceiling] is None else new[ceiling]
                new[ceiling] = max(given, new[mark])
            elif mark in changes:
                scaled = new[mark] * old_ceiling // old_mark if old_mark else 2 * new[mark]
                new[ceiling] = min(scaled, 2 * values.LARGEST)
        if new["soft"] is not None and new["hard"] is not None:
            new["soft"] = min(new["soft"], new["hard"]) or None
        if new["soft_wait"] and new["hard_wait"]:
            new["soft_wait"] = min(new["soft_wait"], new["hard_wait"])
        return Limits(**new)

    def to_dict(self) -> dict[str, Any]:
        stored = {key: value for key, value in vars(self).items() if value is not None}
        if stored.items() & _SOFT_DEAD.items():
            stored[_DEAD_BOUNDS_ARE_SET] = True
        return stored

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, stored: str | bytes) -> Limits:
        return cls.from_dict(json.loads(stored))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Limits:
        # A later release may store keys that this one does not know.
        known = {key: value for key, value in stored.items() if key in _READERS}
        unset = () if stored.get(_DEAD_BOUNDS_ARE_SET) else _SOFT_DEAD.items()
        return cls(**dict(item for item in known.items() if item not in unset))

    def __str__(self) -> str:
        unset = vars(Limits())
        given = [f"{key}={value}" for key, value in vars(self).items() if value != unset[key]]
        return ", ".join(given) or "no limits"


def parse_changes(where: str, given: object) -> dict[str, Any]:
    """Some keys of `Limits`. `None` as a value is no mark, or else the default."""
    if not isinstance(given, Mapping):
        values.refuse(where, given, "a dict such as {'soft': 1000, 'hard': 10000}, or None")
    parsed: dict[str, Any] = {}
    for key, value in given.items():
        values.check_known(where, key, _READERS)
        read = _READERS[key]
        parsed[key] = getattr(Limits, key) if value is None else read(f"{where}[{key!r}]", value)
    for lower, upper in (("soft", "hard"), ("soft_wait", "hard_wait"), *_CEILINGS.items()):
        low, high = parsed.get(lower), parsed.get(upper)
        if low is not None and high is not None and low > high:
            raise ConfigurationError(
                f"In {where}, {lower} ({low}) is above {upper} ({high}). "
                f"Lower {lower}, or raise {upper}."
            )
    return parsed


def parse_limits(where: str, given: object) -> Limits:
    limits = Limits(**parse_changes(where, given))
    for mark, ceiling in _CEILINGS.items():
        if getattr(limits, mark) is None and getattr(limits, ceiling) is not None:
            raise ConfigurationError(
                f"In {where}, {ceiling} is set without {mark}, the mark that it overdraws. "
                f"Set {mark}, or remove {ceiling}."
            )
    return limits


def parse_patterns(given: object) -> dict[str, Limits | None]:
    """Read the `watermarks` option. `None` as a value asks for that pattern's removal."""
    if not isinstance(given, Mapping):
        values.refuse("watermarks", given, "a dict such as {'*': {'soft': 1000, 'hard': 10000}}")
    patterns: dict[str, Limits | None] = {}
    for pattern, limits in given.items():
        if not isinstance(pattern, str) or not pattern.strip():
            values.refuse("A key of watermarks", pattern, "a queue's name or a glob")
        if pattern in _READERS and limits is not None and not isinstance(limits, Mapping):
            raise ConfigurationError(
                f"watermarks[{pattern!r}] names no queue. Put limits under a queue's name or a "
                f"glob: {{'*': {{{pattern!r}: {limits!r}}}}}."
            )
        where = f"watermarks[{pattern!r}]"
        patterns[pattern] = None if limits is None else parse_limits(where, limits)
    return patterns


def is_glob(pattern: str) -> bool:
    return bool(_WILDCARD.search(pattern))


def matching(queue: str, patterns: Iterable[str]) -> list[str]:
    """Strongest first: the exact name, then globs by their number of literal characters."""
    # A stray space, in a pattern or in a queue's name, must not leave a queue unbounded.
    name, is_mailbox = queue.strip(), queue.startswith(MAILBOX_PREFIX)
    found = [
        pattern
        for pattern in patterns
        if pattern.strip() == name
        or (pattern.startswith(MAILBOX_PREFIX) == is_mailbox and fnmatchcase(name, pattern.strip()))
    ]
    # The pattern itself breaks ties, so that every process picks the same one.
    return sorted(
        found,
        key=lambda p: (p == queue, p.strip() == name, len(_WILDCARD.sub("", p)), p),
        reverse=True,
    )


def resolve(queue: str, patterns: Mapping[str, Limits], declared: Limits | None = None) -> Limits:
    """The limits of one queue. `declared` holds those of Kombu's `Queue(max_length=...)`."""
    strongest = queue if queue in patterns else next(iter(matching(queue, patterns)), None)
    limits = Limits() if strongest is None else patterns[strongest]
    if strongest is not None and strongest.strip() == queue.strip():
        return limits.with_ceilings()
    return (limits.with_hard_marks_of(declared) if declared else limits).with_ceilings()
