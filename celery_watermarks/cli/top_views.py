"""The three views of `top`. Each is columns, and a row of cells for each queue, task or tenant."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from celery_watermarks import units
from celery_watermarks.cli import remarks, status_table
from celery_watermarks.cli.output import time_taken
from celery_watermarks.facts import History, QueueStatus, TaskStatus
from celery_watermarks.operations.overview import Overview
from celery_watermarks.operations.queues import unattended

_BLOCKS = "▁▂▃▄▅▆▇█"


class Column(NamedTuple):
    heading: str
    rank: int = 0
    """A narrow terminal drops the columns of the highest rank first, and never those of 0."""
    is_text: bool = False


class Row(NamedTuple):
    cells: Sequence[object]
    colour: str | None = None


class View(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Row]


_OF_QUEUES = (
    *(Column("QUEUE", 0, True), Column("STATE", 0, True), Column("FOR", 3)),
    *(Column("FILL", 7, True), Column("DEPTH"), Column("15 MIN", 5, True), Column("BLOCKED", 8)),
    *(Column("LEASED", 9), Column("IN/S", 1), Column("OUT/S", 1), Column("REFUSED/S", 1)),
    *(Column("FAILED/S", 2), Column("OLDEST", 4), Column("WAIT P99", 10)),
    Column("FORECAST", 6, True),
)
_OF_TASKS = (
    *(Column("TASK", 0, True), Column("QUEUE", 0, True), Column("DEPTH"), Column("RUNS/S", 1)),
    *(Column("FAILED/S", 2), Column("RETRIED/S", 7), Column("REFUSED", 4), Column("WAIT P50", 5)),
    *(Column("WAIT P99", 3), Column("RUN P50", 3), Column("RUN P99", 6), Column("RUNS", 9)),
    Column("FAILURES", 8),
)
_OF_TENANTS = (
    *(Column("TENANT", 0, True), Column("QUEUE", 0, True), Column("DEPTH"), Column("SHARE", 2)),
    *(Column("WEIGHT", 3), Column("REFUSED", 1)),
)


def trouble_first(queues: Sequence[QueueStatus]) -> list[QueueStatus]:
    def urgency(q: QueueStatus) -> tuple[object, ...]:
        is_stuck = bool(q.paused or unattended(q) or q.overdue_leases)
        return (q.state == "saturated", q.failing, _refuses(q), q.state == "soft", is_stuck)

    return sorted(queues, key=lambda q: (*urgency(q), q.depth, q.ingress_rate), reverse=True)


def by_queue(queues: Sequence[QueueStatus], histories: dict[str, History]) -> View:
    rows = []
    for q in queues:
        since = q.episode_since if q.state != "ok" else None
        cells = (
            *(q.name, _state(q), units.duration(max(time.time() - since, 0)) if since else None),
            *(status_table.bar(q), q.depth, _sparkline(histories.get(q.name)), q.blocked, q.leased),
            *map(float, (q.ingress_rate, q.drain_rate, q.refusal_rate, q.failure_rate)),
            units.duration(q.oldest_age) if q.ready else None,
            *(q.wait and time_taken(q.wait.p99), remarks.forecast(q)),
        )
        rows.append(Row(cells, status_table.colour_of(q)))
    return View(_OF_QUEUES, rows)


def by_task(tasks: Sequence[TaskStatus], overview: Overview) -> View:
    rows = []
    for task in tasks:
        is_paused, wait, run = task.name in overview.paused_tasks, task.wait, task.run_time
        cells = (
            *(task.name + " (paused)" * is_paused, task.queue),
            f"~{task.depth:,}" if task.is_sampled else task.depth,
            *map(float, (task.run_rate, task.failure_rate, task.retry_rate)),
            task.refused,
            *(map(time_taken, (wait.p50, wait.p99)) if wait else (None, None)),
            *(map(time_taken, (run.p50, run.p99)) if run else (None, None)),
            *(task.runs, task.failures),
        )
        is_failing = task.failure_rate > task.run_rate / 2
        rows.append(Row(cells, "red" if is_failing else "yellow" if is_paused else None))
    return View(_OF_TASKS, rows)


@dataclass(frozen=True)
class Tenant:
    name: str
    queue: str
    depth: int
    share: float
    """Of the queue's depth."""
    weight: float
    refused: int


def tenants_in(queues: Sequence[QueueStatus]) -> list[Tenant]:
    """The deepest and the most refused of each queue."""

    def of_queue(queue: QueueStatus) -> Iterator[Tenant]:
        depths = {one.name: one.depth for one in queue.tenants}
        refused = {one.name: one.count for one in queue.refusals.tenants}
        for name in depths | refused:
            depth, weight = depths.get(name, 0), queue.tenant_weights.get(name, 1)
            share = round(min(depth / max(queue.depth, 1), 1), 3)
            yield Tenant(name, queue.name, depth, share, weight, refused.get(name, 0))

    found = [tenant for queue in queues for tenant in of_queue(queue)]
    return sorted(found, key=lambda one: (-one.depth, -one.refused, one.name))


def by_tenant(tenants: Sequence[Tenant]) -> View:
    rows = []
    for one in tenants:
        # Only the deepest few are read, so the depth of any other is not known.
        held = (one.depth, f"{one.share:.0%}") if one.depth else (None, None)
        cells = (one.name, one.queue, *held, f"{one.weight:g}", one.refused)
        rows.append(Row(cells, "yellow" if one.refused else None))
    return View(_OF_TENANTS, rows)


def _state(queue: QueueStatus) -> str:
    if queue.state == "saturated":
        return queue.state
    troubles = {"failing": queue.failing, "paused": queue.paused, "refusing": _refuses(queue)}
    return next((name for name, is_so in troubles.items() if is_so), queue.state)


def _refuses(queue: QueueStatus) -> bool:
    """The smoothed rate takes minutes to reach zero."""
    return queue.refusal_rate >= 0.1


def _sparkline(history: History | None) -> str | None:
    """Each minute's depth, against the highest of them."""
    depths = [point.depth for point in history.points] if history else []
    if not any(depths):
        return None
    return "".join(_BLOCKS[depth * (len(_BLOCKS) - 1) // max(depths)] for depth in depths)
