"""Checks for work that is held up although its queue has workers."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from celery import Celery

from celery_watermarks import units
from celery_watermarks.facts import QueueStatus
from celery_watermarks.operations.doctor.findings import Finding
from celery_watermarks.operations.leases import leases
from celery_watermarks.store.snapshot import Snapshot
from celery_watermarks.wording import some_of


def check_leases(app: Celery, queues: Sequence[QueueStatus]) -> Iterator[Finding]:
    for queue in (queue.name for queue in queues if queue.overdue_leases):
        if not (overdue := [lease for lease in leases(app, queue) if lease.is_overdue]):
            continue
        first, more = overdue[0], len(overdue) - 1
        usual = f"usually ends within {first.usual_run:g} s" if first.usual_run else "rarely runs"
        yield Finding(
            "leases",
            "warning",
            f"{first.holder or 'A consumer'} has held task {first.task!r} [{first.task_id}] of "
            f"{queue!r} for {units.duration(first.age or 0)}, and it {usual}."
            + " It has not started." * (first.started is False)
            + f" So many more are overdue: {more:,}." * bool(more),
            "Restart that worker, or give the message to another with "
            f"`watermarks leases {shlex.quote(queue)} --release {first.id}`. Set a time limit.",
        )


def check_tasks(queues: Sequence[QueueStatus], stored: Snapshot) -> Iterator[Finding]:
    if failing := [repr(queue.name) for queue in queues if queue.failing]:
        problem = f"The tasks of {some_of(failing)} keep failing."
        remedy = "Find which with `watermarks top --by task`, and why with `watermarks dead list`."
        yield Finding("tasks", "warning", problem, remedy)
    paused = [
        f"{task!r} (for {units.duration(max(stored.now - since, 0))})"
        for task, since in sorted(stored.paused_tasks.items())
    ]
    if paused:
        problem = f"An operator has paused the task {some_of(paused)}."
        yield Finding("tasks", "warning", problem, "Run `watermarks resume --task NAME`.")
