"""Which tasks fill a queue, how long they wait and run, and how often they fail."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.facts import QueueStatus, TaskStatus
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.operations.queues import check_exists, queue_names
from celery_watermarks.store.facts import tasks


def task_statuses(app: Celery, queue: str | None = None) -> list[TaskStatus]:
    """Every task that a queue holds, has run or has refused; by default, of every queue.

    The deepest come first, and then the busiest. Only workers of this release report runs.
    """
    if queue is not None:
        check_exists(app, queue)
    names = queue_names(app) if queue is None else [queue]
    return tasks_of(app, apps.link_of(app).store.queues.describe(names, apps.limits_when_new(app)))


def tasks_of(app: Celery, queues: Sequence[QueueStatus]) -> list[TaskStatus]:
    """The same, for queues that have just been read."""
    with_tasks = [queue for queue in queues if not queue.name.startswith(MAILBOX_PREFIX)]
    return tasks.statuses(apps.link_of(app).store.session, with_tasks)


def doubt_about(app: Celery, task: str) -> str | None:
    """Words for a name that the app does not have. It imports the app's tasks to know."""
    try:
        app.loader.import_default_modules()
    except Exception as error:
        return f"Importing the app's tasks raised {type(error).__name__}, so {task!r} is unchecked."
    if task.strip() in app.tasks:
        return None
    endings = [name for name in app.tasks if name.endswith(f".{task}")]
    close = endings or difflib.get_close_matches(task, apps.own_tasks(app), n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else "`watermarks top --by task` lists names."
    return f"This app has no task {task!r}. {remedy}"
