"""What a worker tells a queue every few seconds: the runs that have ended, and those under way."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.facts import holders
from celery_watermarks.store.facts.histograms import bucket_of
from celery_watermarks.store.redis.server import Call
from celery_watermarks.store.session import Session

Outcome = Literal["succeeded", "failed", "retried"]

PERIOD_SECONDS = 2.0

_LONGEST_PERIOD_SECONDS = 10.0
_QUEUES_A_SECOND = 10
_QUEUES_AT_ONCE = 10
_MOST_TASKS = 100
_LONGEST_NAME = 255


@dataclass
class Runs:
    """Some runs of one task that have ended."""

    outcomes: list[Outcome] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    run_times: list[float] = field(default_factory=list)


@dataclass
class Report:
    ended: dict[str, Runs] = field(default_factory=dict)
    """By task."""
    started: dict[bytes, float] = field(default_factory=dict)
    """The ids of the messages that are running, and for how many seconds."""


class _Counts:
    def __init__(self, runs: Runs) -> None:
        self.outcomes = Counter(runs.outcomes)
        self.waits = Counter(map(bucket_of, runs.waits))
        self.run_times = Counter(map(bucket_of, runs.run_times))

    def add(self, other: _Counts) -> None:
        self.outcomes += other.outcomes
        self.waits += other.waits
        self.run_times += other.run_times

    def to_json(self) -> str:
        outcomes = {"succeeded": 0, "failed": 0, "retried": 0, **self.outcomes}
        return json.dumps(
            {**outcomes, "waits": _flat(self.waits), "run_times": _flat(self.run_times)}
        )


def period_after(queues: int) -> float:
    """Each queue's report costs Redis a script, so a worker of many queues reports less often."""
    return min(max(PERIOD_SECONDS, queues / _QUEUES_A_SECOND), _LONGEST_PERIOD_SECONDS)


def send(
    session: Session, worker: str, reports: Mapping[str, Report], period: float = PERIOD_SECONDS
) -> None:
    """`reports` is by queue, and covers the last `period` seconds."""
    calls = [_call(session, worker, period, *one) for one in reports.items()]
    for some in chunks(calls, _QUEUES_AT_ONCE):
        session.server.run_all(some)


def stored_name(task: str) -> bytes:
    return task[:_LONGEST_NAME].encode(errors="replace")


def _call(session: Session, worker: str, period: float, queue: str, report: Report) -> Call:
    busiest = sorted(report.ended.items(), key=lambda one: -len(one[1].outcomes))
    total, rows = _Counts(Runs()), []
    for task, runs in busiest:
        total.add(counts := _Counts(runs))
        rows.append({"name": stored_name(task), "ended": counts.to_json()})
    started = {id.decode(): round(seconds, 1) for id, seconds in report.started.items()}
    return session.call(
        "facts/report",
        queue,
        holder=holders.own(),
        serial=os.urandom(4).hex(),
        state=json.dumps({"name": worker, "started": started}),
        period_ms=int(period * 1000),
        all=total.to_json() if rows else "",
        tasks=rows[:_MOST_TASKS],
    )


def _flat(histogram: Mapping[int, int]) -> Iterable[int]:
    return [number for pair in histogram.items() for number in pair]
