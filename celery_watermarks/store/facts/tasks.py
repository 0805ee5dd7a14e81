"""Each task's depth in a queue, and what workers have reported of its runs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from celery_watermarks.facts import Portion, QueueStatus, TaskStatus
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.facts.histograms import percentiles_in
from celery_watermarks.store.redis.server import Call
from celery_watermarks.store.session import Session, pairs

MOST_EXACT = 3_000
SAMPLE_SIZE = 1_000

# Many deep queues share this, so that a look at all of them stays cheap for Redis.
_MOST_READ_IN_ALL = 30_000
_SMALLEST_SAMPLE = 100
# Redis runs all of a round trip's scripts before it turns to another client.
_MOST_READ_AT_ONCE = 3_000
_RUNS_AT_ONCE = 10


class Depths(NamedTuple):
    portions: tuple[Portion, ...] = ()
    """Deepest first."""
    is_sampled: bool = False


def depths(session: Session, queues: Sequence[QueueStatus]) -> dict[str, Depths]:
    """Of those that hold anything."""
    held = {q.name: n for q in queues if (n := q.ready + q.blocked + q.leased + q.scheduled)}
    deep = sum(amount > _SMALLEST_SAMPLE for amount in held.values())
    most = min(max(_MOST_READ_IN_ALL // max(deep, 1), _SMALLEST_SAMPLE), MOST_EXACT)
    sizes = {"most_exact": most, "sample_size": min(most, SAMPLE_SIZE)}
    replies, calls, reading = [], list[Call](), 0
    for queue, amount in held.items():
        calls.append(session.call("facts/count_tasks", queue, "no-writes", **sizes))
        if (reading := reading + min(amount, most)) >= _MOST_READ_AT_ONCE:
            replies += session.server.run_all(calls)
            calls, reading = [], 0
    replies += session.server.run_all(calls)
    return {queue: _depths(*reply) for queue, reply in zip(held, replies, strict=True)}


def _depths(held: int, read: int, counts: Sequence[Any]) -> Depths:
    found = [
        Portion(name.decode(errors="replace"), round(count * held / read))
        for name, count in pairs(counts).items()
    ]
    return Depths(tuple(sorted(found, key=lambda one: (-one.depth, one.name))), read != held)


def reported(session: Session, queues: Sequence[str]) -> Iterator[TaskStatus]:
    """Without their depths and refusals."""
    for some in chunks(queues, _RUNS_AT_ONCE):
        calls = [session.call("facts/read_runs", queue, "no-writes") for queue in some]
        for queue, reply in zip(some, session.server.run_all(calls), strict=True):
            for name, figures in pairs(reply).items():
                yield _status(queue, name.decode(errors="replace"), json.loads(figures))


def statuses(session: Session, queues: Sequence[QueueStatus]) -> list[TaskStatus]:
    have_run = [q.name for q in queues if q.counters.get("accepted")]
    found = {(one.queue, one.name): one for one in reported(session, have_run)}

    def update(queue: str, name: str, **changes: Any) -> None:
        found[queue, name] = replace(found.get((queue, name)) or TaskStatus(queue, name), **changes)

    for queue, (portions, is_sampled) in depths(session, queues).items():
        for portion in portions:
            update(queue, portion.name, depth=portion.depth, is_sampled=is_sampled)
    for status in queues:
        for refused in status.refusals.tasks:
            update(status.name, refused.name, refused=refused.count)
    return sorted(found.values(), key=lambda one: (-one.depth, -one.run_rate, one.queue, one.name))


def _status(queue: str, name: str, figures: dict[str, Any]) -> TaskStatus:
    return TaskStatus(
        queue,
        name,
        run_rate=round(figures["run_rate"], 2),
        failure_rate=round(figures["failure_rate"], 2),
        retry_rate=round(figures["retry_rate"], 2),
        runs=figures["runs"],
        failures=figures["failures"],
        wait=percentiles_in(figures["wait"]),
        run_time=percentiles_in(figures["run_time"]),
        last_ran_at=figures["at"] / 1000,
    )
