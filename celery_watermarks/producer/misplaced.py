"""Refuses an option that stands where nothing reads it.

Celery takes any name as a setting, a task's attribute or a call's option. A queue would be left
unbounded, or a task without its guarantee, in silence.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.producer import flow_options

_OF_TRANSPORT = frozenset(
    "allow_eviction delivery_limit idempotency_seconds lease_seconds max_message_bytes "
    "send_timeout unregistered_grace watermarks".split()
)
_OF_TASK = frozenset(
    "dead_letter debounce once ordered_by postpone postpone_max_age tenant_by throttles "
    "unique_by".split()
)
_OF_CALL = frozenset({"idempotency_key", "ordering_key", "outbox", "tenant", "unique_key"})
# Each option of a call, and the option of a task that does the same.
_TWINS = {"tenant": "tenant_by", "ordering_key": "ordered_by", "unique_key": "unique_by"}
NOT_ON_CALL = _OF_TRANSPORT | _OF_TASK
_NOT_ON_TASK = _OF_TRANSPORT | _OF_CALL
_NEEDING_BASE = (("control", True), ("once", True), ("postpone", True), ("on_saturated", "wait"))

_tasks_checked: WeakKeyDictionary[Celery, int] = WeakKeyDictionary()


def check_app(app: Celery) -> None:
    conf = app.conf
    for name in _OF_TRANSPORT:
        for spelling in (name, f"broker_{name}", f"CELERY_{name.upper()}"):
            if conf.get(spelling) is not None:
                raise _error(name, f"The setting {spelling}")
        if name in (conf.result_backend_transport_options or ()):
            raise _error(name, f"{name!r} in result_backend_transport_options")
    # The Django app's setting has this name too, and no dict among its values.
    plain = conf.get("WATERMARKS")
    if isinstance(plain, Mapping) and any(isinstance(one, Mapping) for one in plain.values()):
        raise _error("watermarks", "A queue's pattern in the setting WATERMARKS")
    routes = conf.task_routes
    for pattern, route in routes.items() if isinstance(routes, Mapping) else ():
        for name in _TWINS.keys() & (route if isinstance(route, Mapping) else ()):
            raise _error(name, f"{name} in the route for {pattern!r}")
    if _tasks_checked.get(app) != len(tasks := list(app._tasks.values())):
        for task in tasks:
            check_task(task)
        _tasks_checked[app] = len(tasks)


def check_task(task: Any) -> None:
    kind = type(task)
    for name in _NOT_ON_TASK & vars(kind).keys():
        value = vars(kind)[name]
        # A name that a base class declares, or a method's, is the user's own.
        # `WatermarkTask` itself declares `tenant`, for a running task to read.
        bases = [base for base in kind.__mro__[1:] if apps.HasTaskOptions not in base.__bases__]
        is_own = any(name in vars(base) for base in bases) or (
            hasattr(value, "__get__") and not vars(kind).get("_decorated")
        )
        if value is not None and not is_own:
            raise _error(name, f"{name} on task {task.name!r}")
    flow_options.of_task(task)


def check_base(task: Any) -> None:
    if not isinstance(task, apps.HasTaskOptions):
        for option, value in _NEEDING_BASE:
            if getattr(task, option, None) == value:
                raise ConfigurationError(
                    f"Task {task.name!r} has {option}={value!r}, which needs base=WatermarkTask."
                )


def check_call(options: Mapping[str, Any]) -> None:
    for name in NOT_ON_CALL & options.keys():
        # celery-once has a call option of this name.
        if not (name == "once" and isinstance(options[name], Mapping)):
            raise _error(name, f"{name} on a call")


def _error(name: str, what: str) -> ConfigurationError:
    if name in _OF_TRANSPORT:
        place = f"in the transport's options: broker_transport_options = {{{name!r}: ...}}"
    elif name in _OF_TASK:
        place = f"on the task: @app.task(base=WatermarkTask, {name}=...)"
    else:
        place = f"on each call: task.apply_async(..., {name}=...)"
    for of_call, of_task in _TWINS.items():
        if name == of_call:
            place += f", or give the task {of_task}"
        elif name == of_task:
            place += f", or give the call {of_call}"
    return ConfigurationError(f"{what} has no effect. Put it {place}.")
