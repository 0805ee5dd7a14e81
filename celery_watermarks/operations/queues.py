"""Reads the state of queues. None of this needs a worker, or writes to Redis."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import overload

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.operations.summaries import summarise
from celery_watermarks.records import QueueStatus
from celery_watermarks.transport.naming import check_queue_name

_QUEUES_PER_ROUND_TRIP = 200


@dataclass(frozen=True)
class ScheduledTask:
    task: str | None
    task_id: str
    queue: str
    due_at: datetime
    args: str | None
    kwargs: str | None


def queue_names(app: Celery) -> list[str]:
    """Every durable queue that Redis has, and those that the app's settings name."""
    catalog = apps.link_of(app).store.catalog
    catalog.check_format()
    return sorted({*catalog.queues(), *apps.configured_queues(app)})


@overload
def queue_status(app: Celery) -> list[QueueStatus]: ...
@overload
def queue_status(app: Celery, queue: str) -> QueueStatus: ...
def queue_status(app: Celery, queue: str | None = None) -> QueueStatus | list[QueueStatus]:
    """The exact state of one queue, or of every queue."""
    return describe(app, queue_names(app)) if queue is None else describe(app, [queue])[0]


def describe(app: Celery, queues: Sequence[str]) -> list[QueueStatus]:
    for queue in queues:
        check_queue_name(queue)
    store, if_new = apps.link_of(app).store, apps.limits_when_new(app)
    return [
        status
        for start in range(0, len(queues), _QUEUES_PER_ROUND_TRIP)
        for status in store.queues.describe(queues[start : start + _QUEUES_PER_ROUND_TRIP], if_new)
    ]


def scheduled_tasks(app: Celery, queues: Sequence[str] = ()) -> Iterator[ScheduledTask]:
    """Soonest first."""
    store = apps.link_of(app).store
    of_each = [store.queues.scheduled(queue) for queue in queues or queue_names(app)]
    for message in heapq.merge(*of_each, key=lambda message: message.due_at):
        shown = summarise(app, message.envelope, message.task_id)
        due_at = datetime.fromtimestamp(message.due_at, timezone.utc)
        yield ScheduledTask(
            shown.task, message.task_id, message.queue, due_at, shown.args, shown.kwargs
        )
