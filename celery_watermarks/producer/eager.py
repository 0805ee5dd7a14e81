"""Gives a task that runs eagerly the tenant and keys that it would have had from a broker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery_watermarks import apps
from celery_watermarks.outbox import inbox, scopes
from celery_watermarks.producer import flows, sends, tenants
from celery_watermarks.producer.keys import Call

_POSITIONAL = ("args", "kwargs", "link", "link_error", "task_id", "retries")


def apply(original: Callable[..., Any], task: Any, /, *args: Any, **options: Any) -> Any:
    """Celery's `apply` drops the options that it does not know, but keeps headers."""
    app = task._get_app()
    is_ours = sends.concerns_us(app, task) or apps.uses_watermarks(app)
    if not is_ours or len(args) > len(_POSITIONAL):
        return original(task, *args, **options)
    options.update(zip(_POSITIONAL, args, strict=False))
    is_accepted = bool(options.get("retries") or options.get("parent_id"))
    call = Call(
        task.name, task, options.get("args") or (), options.get("kwargs") or {}, is_accepted
    )
    flows.attach(call, options, app.conf.get(tenants.HOOK))
    if getattr(task, "has_inbox", False) and options.get("idempotency_key") is not None:
        scopes.scope_key(options)
        inbox.carry_key(options)
    return original(task, **options)
