"""The tenant of the task that is running, and the app's hook that names a send's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, cast

from celery._state import get_current_worker_task
from celery.utils.imports import symbol_by_name

from celery_watermarks import values
from celery_watermarks.producer.keys import Call
from celery_watermarks.transport import flow_headers

HOOK = "watermarks_tenant"


def current_tenant() -> str | None:
    """The tenant of the task that is running in this thread. None without either."""
    task = get_current_worker_task()
    return (flow_headers.tenant_in(headers_of(task.request)) if task else "") or None


def headers_of(request: Any) -> Mapping[str, Any]:
    headers = request.headers
    return headers if isinstance(headers, Mapping) else {}


def from_hook(hook: object, call: Call) -> str:
    if hook is None:
        return ""
    what = f"the tenant from {HOOK}"
    return call.key(what, lambda _: _function(hook)(call.name, call.args, call.kwargs))


def _function(hook: object) -> Callable[..., Any]:
    """A settings file often cannot import the function, and gives its path."""
    wanted = "a function of (name, args, kwargs), or its dotted path"
    try:
        function = symbol_by_name(hook.strip()) if isinstance(hook, str) else hook
    except (AttributeError, ImportError, ValueError) as error:
        values.refuse(f"The setting {HOOK}", hook, f"{wanted} ({error})")
    if not callable(function):
        values.refuse(f"The setting {HOOK}", hook, wanted)
    return cast(Callable[..., Any], function)
