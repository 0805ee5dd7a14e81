"""What becomes of one call of `send_task`, which every `delay` and `apply_async` ends in."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from celery import Celery

from celery_watermarks import apps, senders
from celery_watermarks.errors import ConfigurationError, DuplicateSend
from celery_watermarks.records import Admission
from celery_watermarks.transport import sending

_per_thread = threading.local()


def send(app: Celery, send_task: Callable[..., Any], options: dict[str, Any]) -> Any:
    """`send_task` is Celery's own, with its positional arguments bound."""
    if options.get("idempotency_key") is not None:
        _check_key(options)
    if options.get("on_saturated") == "wait" and _would_use_the_pool(app, options):
        # A waiter that held one of the pool's few producers would keep other senders out.
        options["connection"] = _own_connection(app)
    try:
        return send_task(**options)
    except DuplicateSend as duplicate:
        result = (options.get("result_cls") or app.AsyncResult)(duplicate.task_id)
        result.ignored = bool(options.get("ignore_result"))
        result.duplicate = True
        return result


def _check_key(options: dict[str, Any]) -> None:
    others_depend_on_it = any(options.get(name) for name in ("chain", "chord", "group_id"))
    continues_itself = options.get("retries") or options.get("replaced_task_nesting")
    if continues_itself or (
        others_depend_on_it and senders.current().admission is Admission.CONTINUATION
    ):
        del options["idempotency_key"]
    elif others_depend_on_it:
        raise ConfigurationError(
            "idempotency_key cannot be used in a chain, group or chord, which would wait for ever "
            "for a task that was not sent. Put the key on a task that sends the workflow."
        )


def _would_use_the_pool(app: Celery, options: dict[str, Any]) -> bool:
    given = any(options.get(name) for name in ("producer", "publisher", "connection"))
    return not given and apps.uses_watermarks(app)


def _own_connection(app: Celery) -> Any:
    """It costs no socket, since those belong to the process."""
    pool, connection = getattr(_per_thread, "made_for", (None, None))
    if pool is not app.pool:
        connection = app.connection_for_write()
        _per_thread.made_for = (app.pool, connection)
    return connection


def before_publish(body: Any, headers: Any, properties: dict[str, Any], **_: Any) -> None:
    """Receives `before_task_publish`, for whichever broker."""
    # Celery 5.7 repeats a callback's publish with a fresh copy of these properties.
    properties.setdefault(sending.PUBLISH_ID, sending.new_publish_id())
    if "task" not in headers and isinstance(body, dict):
        fields = {name: body.get(name) for name in ("task", "id", "eta")}
        properties[sending.PROTOCOL_1_FIELDS] = fields


def after_publish(**_: Any) -> None:
    """Receives `after_task_publish`."""
    if batch := sending.open_batch.get():
        batch.when_committed(senders.note_send)
    else:
        senders.note_send()
