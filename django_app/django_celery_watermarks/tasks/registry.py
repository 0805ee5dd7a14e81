"""The functions that were declared as tasks, and the Celery task that stands for each.

A name in a message or in a stored result is only ever looked up here, and never imported.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from celery import Celery, _state
from django.tasks import Task
from django.tasks.exceptions import InvalidTask

from celery_watermarks import ConfigurationError
from django_celery_watermarks.tasks import aliases
from django_celery_watermarks.tasks.running import Runner
from django_celery_watermarks.tasks.task_options import options_of

declared: dict[str, Task[..., Any]] = {}
"""By the function's dotted path."""


def declare(task: Task[..., Any]) -> None:
    """Raises `InvalidTask` if a worker could not tell it from another by its name."""
    name, earlier = task.module_path, declared.get(task.module_path)
    if earlier and earlier.func is task.func and earlier.takes_context == task.takes_context:
        return
    if task.func.__name__ == "<lambda>":
        raise InvalidTask("A worker finds a task by its name, and a lambda has none. Use def.")
    # Any other function of the same name comes from a module that has been imported again.
    if earlier and inspect.unwrap(earlier.func) is inspect.unwrap(task.func):
        raise InvalidTask(
            f"Two different tasks are named {name!r}, and a worker would run the same one for "
            "both. Define a function for each."
        )
    declared[name] = task
    for app in list(_state._get_active_apps()):
        if app.finalized and aliases.ours():
            celery_task(app, name)


def register_all(app: Celery) -> None:
    if aliases.ours():
        for name in list(declared):
            celery_task(app, name)


def celery_task(app: Celery, name: str) -> Runner:
    """Made on first use. Raises `ConfigurationError` if one of its options is impossible."""
    task, known = declared[name], app.tasks.get(name)
    if isinstance(known, Runner) and known.declared.func is task.func:
        return known
    with app._finalize_mutex:
        known = app.tasks.get(name)
        if known is not None and not isinstance(known, Runner):
            raise ConfigurationError(
                f"{name!r} is the name of a Django task and of a Celery task. Rename one of them."
            )
        if known is None or known.declared.func is not task.func:
            known = _register(app, task)
        return known


def _register(app: Celery, task: Task[..., Any]) -> Runner:
    name = task.module_path
    # Django checks no arguments at the call, and `task_ignore_result` is for Celery's own tasks.
    options = {"typing": False, "ignore_result": False, **options_of(task.func)}
    app.tasks.pop(name, None)
    try:
        runner: Runner = app._task_from_fun(
            _body_of(app, task), name=name, base=_base(app.Task), declared=task, **options
        )
    except Exception:
        # Celery registers a task before it binds it, which is when the options are checked.
        app.tasks.pop(name, None)
        raise
    return runner


@cache
def _base(apps_own: type) -> type:
    return type("DjangoTask", (Runner, apps_own), {})


def _body_of(app: Celery, task: Task[..., Any]) -> Callable[..., Any]:
    """It has the parameters that a caller gives, since `tenant_by` and the like name those."""

    def body(*args: Any, **kwargs: Any) -> Any:
        return app.tasks[task.module_path].call_function(args, kwargs)

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(body, attribute, getattr(task.func, attribute))
    parameters = list(inspect.signature(task.func).parameters.values())
    vars(body)["__signature__"] = inspect.Signature(
        parameters[1:] if task.takes_context else parameters
    )
    return body
