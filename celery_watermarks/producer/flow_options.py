"""What a task declares of flow control: `tenant_by`, `ordered_by`, `unique_by` and the rest."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from celery import Task

from celery_watermarks import apps, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.producer import keys
from celery_watermarks.producer.keys import Call
from celery_watermarks.producer.throttles import Throttle
from celery_watermarks.records import ThrottleUse

Key = Callable[[Call], str]

SPILL_BREAKS_ORDER = (
    "on_saturated='spill' cannot be used with an ordering key or a unique key, since a later task "
    "could overtake one that was spilled. Use 'wait', or send all of that key through the outbox."
)
_KEYED_BY = ("tenant_by", "ordered_by", "unique_by")
_CACHE = "_watermarks_flow_options"


class FlowOptions:
    """One task's, checked against its parameters."""

    def __init__(self, task_class: Any) -> None:
        where, parameters = f"of task {task_class.name!r}", keys.Parameters(task_class)

        def key_by(what: str, by: keys.By | None) -> Key | None:
            if by is None:
                return None
            find = parameters.finder(f"{what} {where}", by)
            return partial(Call.key, what=f"the key from {what} {where}", find=find)

        self.tenant, self.ordering_key, self.unique_key = (
            key_by(name, getattr(task_class, name, None)) for name in _KEYED_BY
        )
        debounce = getattr(task_class, "debounce", None) or 0
        self.debounce_ms = math.ceil(1000 * values.seconds(f"debounce {where}", debounce))
        self.throttles = _throttles_of(task_class)
        self._throttle_keys = [
            key_by(f"by of throttle {throttle.name!r}", throttle.by) for throttle in self.throttles
        ]
        spills = getattr(task_class, "on_saturated", None) == "spill"
        if spills and (self.ordering_key or self.unique_key):
            raise ConfigurationError(f"Task {task_class.name!r}: {SPILL_BREAKS_ORDER}")

    def throttle_uses(self, call: Call) -> tuple[ThrottleUse, ...]:
        return tuple(
            ThrottleUse(throttle.name, key(call) if key else "", throttle.allowance)
            for throttle, key in zip(self.throttles, self._throttle_keys, strict=True)
        )


def of_task(task: Any) -> FlowOptions | None:
    """None for a task that declares nothing, and for no task."""
    try:
        known: FlowOptions | None = vars(task.__class__)[_CACHE]
    except KeyError:
        return read(task.__class__) if isinstance(task, Task) else None
    return known


def read(task_class: Any) -> FlowOptions | None:
    """Raises `ConfigurationError` for an option that is impossible."""
    options = FlowOptions(task_class) if names_declared(task_class) else None
    setattr(task_class, _CACHE, options)
    return options


def names_declared(task_class: Any) -> list[str]:
    # These only continue workflows, and get their options from a base class of the whole app.
    if str(getattr(task_class, "name", "")).startswith(("celery.", "celery_watermarks.")):
        return []
    names = [name for name in _KEYED_BY if getattr(task_class, name, None) is not None]
    throttles = _listed(getattr(task_class, "throttles", None))
    # On a plain task, these two common words may be the user's own, or another package's.
    is_ours = issubclass(task_class, apps.HasTaskOptions)
    if names or is_ours or any(isinstance(one, Throttle) for one in throttles):
        names += [name for name in ("throttles", "debounce") if getattr(task_class, name, None)]
    return names


def check_has_no_debounce(task: Any) -> None:
    """For a plain task whose call has a unique key. Only that shows the option to be ours."""
    if (
        isinstance(debounce := getattr(task, "debounce", None), float | int | timedelta)
        and debounce
    ):
        raise ConfigurationError(
            f"Task {task.name!r} has debounce, which needs base=WatermarkTask."
        )


def _listed(throttles: Any) -> list[Any]:
    if isinstance(throttles, list | tuple | set | frozenset):
        return list(throttles)
    return [] if throttles is None else [throttles]


def _throttles_of(task_class: Any) -> tuple[Throttle, ...]:
    given = getattr(task_class, "throttles", None)
    throttles, what = _listed(given), f"throttles of task {task_class.name!r}"
    if not all(isinstance(one, Throttle) for one in throttles):
        values.refuse(what, given, "a list such as [Throttle('crm', rate='10/s')]")
    names = [throttle.name for throttle in throttles]
    for name in names:
        if names.count(name) > 1:
            raise ConfigurationError(f"{what} names {name!r} twice. Give each a name of its own.")
    return tuple(throttles)
