"""Reads the state of queues. None of this needs a worker, or writes to Redis."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import overload

from celery import Celery

from celery_watermarks import apps, archives
from celery_watermarks.operations.summaries import summarise
from celery_watermarks.records import QueueStatus
from celery_watermarks.transport.naming import check_queue_name

logger = logging.getLogger("celery_watermarks")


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
    return describe(app) if queue is None else describe(app, [queue])[0]


def describe(app: Celery, queues: Sequence[str] | None = None) -> list[QueueStatus]:
    """By default every queue, with those of which only archived dead letters are left."""
    for queue in queues or ():
        check_queue_name(queue)
    store, archived = apps.link_of(app).store, archived_by_queue(app)
    if queues is None:
        queues = sorted({*queue_names(app), *(archived or ())})
    else:
        store.catalog.check_format()
    statuses = []
    for status, _ in store.queues.survey(queues, apps.limits_when_new(app)):
        more = None if archived is None else archived.get(status.name, 0)
        statuses.append(replace(status, dead=status.dead + (more or 0), archived=more))
    return statuses


def archived_by_queue(app: Celery) -> dict[str, int] | None:
    """None if the app has an archive that cannot be read."""
    archive = archives.of(app)
    try:
        return archive.counts() if archive else {}
    except Exception as error:
        # A database driver's message may quote its settings.
        logger.warning("Cannot count the archived dead letters: %s.", type(error).__name__)
        return None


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
