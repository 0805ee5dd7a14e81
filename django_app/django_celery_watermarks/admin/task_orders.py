"""Pausing a task, which holds in every queue. Each returns its outcome, for the page and log."""

from __future__ import annotations

import difflib

from celery import Celery

from celery_watermarks.operations import control
from celery_watermarks.operations.tasks import task_statuses
from django_celery_watermarks.admin.queue_orders import NothingToDo
from django_celery_watermarks.text import storable_name


def pause(app: Celery, key: str) -> str:
    """A name that nothing knows is paused too, since its first message may be yet to come."""
    known = {name: name for name in app.tasks}
    if key not in known:
        known |= {storable_name(task.name): task.name for task in task_statuses(app)}
    if not control.pause_task(app, known.get(key, key)):
        raise NothingToDo("It is paused.")
    if key in known:
        return "Paused in every queue. Its messages wait as blocked, and other tasks run."
    close = [name for name in known if name.endswith(f".{key}")]
    close += difflib.get_close_matches(key, known, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else "Check its spelling."
    return f"Paused, but no task of that name is known. {remedy}"


def resume(app: Celery, key: str) -> str:
    name = {storable_name(name): name for name in control.paused_tasks(app)}.get(key)
    if name is None or not control.resume_task(app, name):
        raise NothingToDo("It is not paused.")
    return "Resumed."
