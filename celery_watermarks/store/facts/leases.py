"""Lists a queue's leases with their holders, and says which are overdue."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from celery_watermarks.facts import LeaseStatus
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.facts import tasks
from celery_watermarks.store.facts.holders import holder_of
from celery_watermarks.store.redis.server import Call, command
from celery_watermarks.store.session import Session

# A lease is overdue at this many times its task's usual run, but never sooner than these: if it
# has started, if it waits in a prefetch buffer behind other tasks, and if no run is usual yet.
OVERDUE_FACTOR = 10
OVERDUE_SECONDS = 60.0
OVERDUE_UNSTARTED_SECONDS = 15 * 60.0
OVERDUE_UNKNOWN_SECONDS = 60 * 60.0

_FEWEST_RUNS = 3
_PAGE = 500
_QUEUES_AT_ONCE = 10


class Listing(NamedTuple):
    oldest_age: float
    leases: list[LeaseStatus]
    """Oldest first."""


class _Report(NamedTuple):
    at: float
    name: str
    started: dict[str, float]


def listings(
    session: Session, queues: Sequence[str], least_age: float = 0
) -> Iterator[tuple[str, Listing]]:
    """Leases that are younger than `least_age` are left out, which makes it far cheaper."""

    def page(queue: str, skipped: int) -> Call:
        ages = {"least_age_ms": int(least_age * 1000), "skipped": skipped, "most": _PAGE}
        return session.call("facts/list_leases", queue, "no-writes", **ages)

    for some in chunks(queues, _QUEUES_AT_ONCE):
        for queue, first in zip(
            some, session.server.run_all([page(q, 0) for q in some]), strict=True
        ):
            pages = [first]
            while pages[-1][1] == _PAGE:
                pages.append(session.server.run(page(queue, len(pages) * _PAGE)))
            now_ms, oldest_ms = pages[-1][0], min(oldest for *_, oldest, _ in pages)
            # A renewal between two pages moves a lease, which may then be on both.
            rows = {row[0]: row for *_, found in pages for row in found}.values()
            leases = _statuses(session, queue, rows, now_ms / 1000) if rows else []
            yield queue, Listing(round((now_ms - oldest_ms) / 1000, 1), leases)


def _statuses(session: Session, queue: str, rows: Iterable[Any], now: float) -> list[LeaseStatus]:
    reports = _reports(session, queue, {holder_of(row[1].decode()) for row in rows})
    usual_runs = {
        one.name: one.run_time.p99
        for one in tasks.reported(session, [queue])
        if one.run_time and one.runs >= _FEWEST_RUNS
    }
    found = []
    for *words, since_ms, lapses_ms, started_ms, task, task_id in rows:
        id, token, name = (word.decode(errors="replace") for word in (*words, task))
        since, report = since_ms / 1000 or None, reports.get(holder_of(token))
        started, started_at = _start(id, since, started_ms / 1000, report)
        age, running_for = (at and round(max(now - at, 0), 1) for at in (since, started_at))
        usual_run = usual_runs.get(name)
        found.append(
            LeaseStatus(
                queue=queue,
                id=id,
                token=token,
                task=name or None,
                task_id=task_id.decode(errors="replace"),
                holder=report.name if report else None,
                since=since,
                age=age,
                started=started,
                running_for=running_for,
                usual_run=usual_run,
                is_overdue=_is_overdue(age, running_for, usual_run),
                lapses_at=lapses_ms / 1000,
            )
        )
    return sorted(found, key=lambda one: (one.since or now, one.id))


def _start(
    id: str, since: float | None, recorded_at: float, report: _Report | None
) -> tuple[bool | None, float | None]:
    """Whether it has started, and when. Only some starts are recorded as they happen."""
    if recorded_at:
        return True, recorded_at
    if not (report and since and report.at >= since):
        return None, None
    if id in report.started:
        return True, max(report.at - report.started[id], since)
    return False, None


def _is_overdue(age: float | None, running_for: float | None, usual_run: float | None) -> bool:
    soonest = OVERDUE_UNSTARTED_SECONDS if running_for is None else OVERDUE_SECONDS
    limit = OVERDUE_UNKNOWN_SECONDS if usual_run is None else OVERDUE_FACTOR * usual_run
    return ((age or 0) if running_for is None else running_for) > max(soonest, limit)


def _reports(session: Session, queue: str, holders: set[str]) -> dict[str, _Report]:
    stored = session.server.run(command("HMGET", session.keys.part(queue, "holders"), *holders))
    found = {}
    for holder, report in zip(holders, stored, strict=True):
        if report:
            at_ms, _, state = report.split(b" ", 2)
            fields = json.loads(state)
            found[holder] = _Report(int(at_ms) / 1000, fields["name"], fields["started"])
    return found
