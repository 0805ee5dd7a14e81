"""Which tasks fill a queue, how long they wait and run, and how often they fail."""

from __future__ import annotations

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.operations.queues import check_exists, queue_names
from celery_watermarks.records import TaskStatus
from celery_watermarks.store.facts import tasks


def task_statuses(app: Celery, queue: str | None = None) -> list[TaskStatus]:
    """Every task that a queue holds, has run or has refused; by default, of every queue.

    The deepest come first, and then the busiest. Only workers of this release report runs.
    """
    check_exists(app, *([] if queue is None else [queue]))
    store = apps.link_of(app).store
    names = [queue] if queue is not None else queue_names(app)
    names = [name for name in names if not name.startswith(MAILBOX_PREFIX)]
    return tasks.statuses(store.session, store.queues.describe(names, apps.limits_when_new(app)))
