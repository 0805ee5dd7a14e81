"""Wraps each task's `run`, to mark the time that it spends in its body, whose sends are new work.

A chain's next step has the same current task as a `delay()` in the body, but is sent after the
body has returned, and Celery has no signal for that moment.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from celery import Celery, Task

from celery_watermarks import apps
from celery_watermarks.errors import QueueSaturated
from celery_watermarks.producer import context
from celery_watermarks.records import Admission
from celery_watermarks.worker.postponement import postpone_if_allowed


def mark_bodies(app: Celery) -> list[Task]:
    """Returns the tasks that were not yet marked."""
    tasks = apps.own_tasks(app).values()
    unmarked = [task for task in tasks if not vars(task).get("_body_is_marked")]
    for task in unmarked:
        # Inside `autoretry_for`, so that a postponement comes first and spends no retry.
        attribute = "_orig_run" if hasattr(task, "_orig_run") else "run"
        setattr(task, attribute, _marked(task, getattr(task, attribute)))
        task._body_is_marked = True
    return unmarked


def mark_bodies_in_child(app: Celery, hostname: str | None) -> None:
    """A spawned child has built its tracers by now, and they hold the unmarked bodies."""
    from celery.app.trace import build_tracer

    for task in mark_bodies(app):
        task.__trace__ = build_tracer(task.name, task, app.loader, hostname, app=app)


def _marked(task: Task, run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def body(*args: Any, **kwargs: Any) -> Any:
        app = task.app
        if app in context.worker_apps and not context.innermost():
            # The usual case, in which there is nothing to inherit.
            sender = context.Sender(apps.behind(app), Admission.BODY)
        elif context.current(app).admission is Admission.ORDINARY:
            # A producer that shares its process with a worker may call the task directly.
            return run(*args, **kwargs)
        else:
            sender = context.sending_as(app, Admission.BODY)
        with sender:
            try:
                return run(*args, **kwargs)
            except QueueSaturated as refusal:
                if not sender.has_sent:
                    postpone_if_allowed(task, refusal)
                raise

    return body
