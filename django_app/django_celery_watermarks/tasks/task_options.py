"""The options that a function can have beside Django's own. They become its Celery task's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from celery_watermarks import ConfigurationError, values

Function = TypeVar("Function", bound=Callable[..., Any])

_OURS = (
    "control dead_letter debounce on_saturated once ordered_by postpone postpone_max_age "
    "saturation_timeout tenant_by throttles unique_by using"
)
_CELERYS = (
    "acks_late autoretry_for default_retry_delay dont_autoretry_for expires ignore_result "
    "max_retries rate_limit reject_on_worker_lost retry_backoff retry_backoff_max retry_jitter "
    "retry_kwargs soft_time_limit throws time_limit"
)
NAMES = frozenset(f"{_OURS} {_CELERYS}".split())

# On the function, so that every alias and every copy made by `Task.using` has the same options.
_ATTRIBUTE = "_watermarks_options"


def options(**given: Any) -> Callable[[Function], Function]:
    """Gives a function options such as `tenant_by` or `once`. It goes below Django's `@task`."""

    def attach(function: Function) -> Function:
        if not inspect.isfunction(function):
            raise ConfigurationError(
                f"@options takes a function, and was given a {type(function).__name__}. Put it "
                "below @task."
            )
        for name in given:
            values.check_known(f"the options of task {function.__name__!r}", name, NAMES)
        vars(function)[_ATTRIBUTE] = {**options_of(function), **given}
        return function

    return attach


def options_of(function: Callable[..., Any]) -> Mapping[str, Any]:
    return getattr(function, _ATTRIBUTE, {})
