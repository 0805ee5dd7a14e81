"""Reads the state of queues. None of this needs a worker, or writes to Redis."""

from __future__ import annotations

import difflib
import heapq
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import overload

from celery import Celery

from celery_watermarks import apps, archives
from celery_watermarks.dead_letters.summaries import summarise
from celery_watermarks.errors import ConfigurationError, StoreError
from celery_watermarks.facts import MemoryUse, QueueStatus
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.store.memory import memory_use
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
    return sorted({*catalog.queues(), *queues_in_settings(app)})


def queues_in_settings(app: Celery) -> set[str]:
    # The app's own table also has every queue to which this process has ever sent.
    return set(app.amqp.Queues(app.conf.task_queues)) & set(apps.configured_queues(app))


def check_exists(app: Celery, *queues: str) -> None:
    """A misspelt name must not pass for an empty queue, or for one that is now paused."""
    known = queue_names(app)
    for queue in queues:
        check_queue_name(queue)
        if queue not in known:
            close = difflib.get_close_matches(queue, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else "`watermarks status` lists them."
            raise ConfigurationError(f"There is no queue {queue!r}. {remedy}")


def unattended(queue: QueueStatus) -> int:
    """Ready messages that no consumer is there for. A mailbox's readers come and go."""
    is_excused = queue.consumers or queue.paused or queue.name.startswith(MAILBOX_PREFIX)
    return 0 if is_excused else queue.ready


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
    return store.queues.with_details(statuses)


def memory_in_use(app: Celery) -> list[MemoryUse]:
    """One for each master. None if this user may not ask."""
    store = apps.link_of(app).store
    try:
        return memory_use(store.session, store.catalog.queues())
    except StoreError:
        return []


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
    of_each = [store.queues.scheduled(queue) for queue in dict.fromkeys(queues) or queue_names(app)]
    for message in heapq.merge(*of_each, key=lambda message: message.due_at):
        shown = summarise(app, message.envelope, message.task_id)
        due_at = datetime.fromtimestamp(message.due_at, timezone.utc)
        yield ScheduledTask(
            shown.task, message.task_id, message.queue, due_at, shown.args, shown.kwargs
        )
