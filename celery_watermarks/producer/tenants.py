"""The tenant of the task that is running, and the app's hook that names a send's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, cast

from celery import Celery
from celery._state import get_current_worker_task
from celery.utils.imports import symbol_by_name

from celery_watermarks import values
from celery_watermarks.producer import context
from celery_watermarks.producer.keys import Call
from celery_watermarks.transport import flow_headers

HOOK = "watermarks_tenant"


def current_tenant() -> str | None:
    """The tenant of the task that is running in this thread. None without either."""
    task = get_current_worker_task()
    return (flow_headers.tenant_in(headers_of(task.request)) if task else "") or None


def inherited() -> str:
    """What a send gets if nothing else names its tenant."""
    sender = context.innermost()
    return current_tenant() or (sender.parent_tenant if sender else "")


def inheriting(app: Celery, tenant: str) -> context.Sender:
    """For a `with` block that sends for a task of this tenant, outside that task's run."""
    sender = context.current(app)
    sender.parent_tenant = tenant
    return sender


def for_later(app: Celery, send: Callable[[], object]) -> Callable[[], None]:
    """The task that is running now may have ended by the time of the send."""
    tenant = inherited()

    def send_for_tenant() -> None:
        with inheriting(app, tenant):
            send()

    return send_for_tenant


def fail_for_tenant(original: Callable[..., Any], backend: Any, /, *args: Any, **given: Any) -> Any:
    """After a time limit, a lost process or a burial, errbacks are sent with no task running."""
    request = args[3] if len(args) > 3 else given.get("request")
    if not (tenant := flow_headers.tenant_in(headers_of(request))):
        return original(backend, *args, **given)
    with inheriting(backend.app, tenant):
        return original(backend, *args, **given)


def headers_of(request: Any) -> Mapping[str, Any]:
    headers = getattr(request, "headers", None)
    return headers if isinstance(headers, Mapping) else {}


def from_hook(hook: object, call: Call) -> str:
    if hook is None:
        return ""
    if not call.is_accepted:
        # A wrong setting is no fault of this send's.
        hook = _function(hook)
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
