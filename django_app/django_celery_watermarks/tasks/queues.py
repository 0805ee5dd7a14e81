"""Has an ordinary worker consume the queues that `TASKS` allows."""

from __future__ import annotations

from celery import Celery
from django.tasks import DEFAULT_TASK_QUEUE_NAME, task_backends

from django_celery_watermarks.tasks import aliases, registry


def named() -> list[str]:
    """Without Django's default queue, which is Celery's."""
    ours = aliases.ours()
    names = {name for alias in ours for name in task_backends[alias].queues}
    # An empty `QUEUES` allows any name.
    names |= {task.queue_name for task in registry.declared.values() if task.backend in ours}
    return sorted(names - {DEFAULT_TASK_QUEUE_NAME})


def consume_by_default(app: Celery) -> None:
    """`-Q` and `-X` apply after this. A project that lists `task_queues` has chosen already."""
    if not app.conf.task_queues:
        for name in named():
            app.amqp.queues.select_add(app.amqp.queues.new_missing(name))
