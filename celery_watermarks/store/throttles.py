"""The numbers of a queue's throttles: declared by workers, overridden by operators."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from celery_watermarks.facts import ThrottleStatus
from celery_watermarks.records import Allowance
from celery_watermarks.store import flows
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.keys import unescape
from celery_watermarks.store.redis.server import command
from celery_watermarks.store.session import Session, pairs

_QUEUES_AT_ONCE = 200


class Throttles:
    def __init__(self, session: Session) -> None:
        self._session = session

    def declare(
        self,
        queue: str,
        allowances: Mapping[str, Allowance],
        expected: Collection[str],
        started_at: float,
    ) -> None:
        """The queue gets those that are `expected` in it. The others it may have already."""
        throttles = [
            {
                "digest": flows.throttle_digest(name),
                "numbers": flows.stored_numbers(name, allowance),
                "is_expected": name in expected,
            }
            for name, allowance in allowances.items()
        ]
        stamp = round(started_at * 1000)
        call = self._session.call("declare_throttles", queue, stamp=stamp, throttles=throttles)
        self._session.run_all([(queue, call)])

    def close(self, queue: str, name: str, key: str, seconds: float) -> None:
        gate, lasts_ms = flows.throttle_gate(name, key), math.ceil(seconds * 1000)
        call = self._session.call("close_gate", queue, gate=gate, lasts_ms=lasts_ms)
        self._session.run_all([(queue, call)])

    def override(
        self, queues: Sequence[str], name: str, changes: Mapping[str, Any] | None, seconds: float
    ) -> list[str]:
        """`None` ends an override. Returns the queues that have such a throttle."""
        session, having = self._session, []
        arguments = {
            "digest": flows.throttle_digest(name),
            "changes": json.dumps(changes) if changes else "",
            "lasts_ms": round(seconds * 1000),
        }
        for some in chunks(queues, _QUEUES_AT_ONCE):
            calls = [
                (q, session.call("override_throttle", q, "allow-oom", **arguments)) for q in some
            ]
            replies = zip(some, session.run_all(calls), strict=True)
            having += [queue for queue, reply in replies if reply[2]]
        return having

    def of(self, queues: Sequence[str], now: float) -> Iterator[ThrottleStatus]:
        session = self._session
        for some in chunks(queues, _QUEUES_AT_ONCE):
            calls = [command("HGETALL", session.keys.part(queue, "throttles")) for queue in some]
            for queue, fields in zip(some, session.server.run_all(calls), strict=True):
                yield from sorted(_statuses(queue, pairs(fields), now), key=lambda one: one.name)


def _statuses(queue: str, fields: Mapping[bytes, bytes], now: float) -> Iterator[ThrottleStatus]:
    for field, stored in fields.items():
        kind, _, digest = field.partition(b":")
        if kind == b"numbers":
            numbers = json.loads(stored)
            name = unescape(numbers.pop("name").encode())
            declared = Allowance(
                **{key: numbers[key] for key in numbers if key in Allowance._fields}
            )
            ends_ms, _, changes = fields.get(b"override:" + digest, b"0").partition(b" ")
            if (ends_at := int(ends_ms) / 1000) > now:
                in_force = declared._replace(**json.loads(changes))
                yield ThrottleStatus(queue, name, in_force, declared, ends_at)
            else:
                yield ThrottleStatus(queue, name, declared, declared)
