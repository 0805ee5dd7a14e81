"""Makes a dead letter of a chord's body that could not be sent.

When any other continuation cannot be sent, the task before it fails, and is the letter. For a
chord Celery only fails the body's result, and its members all count as done.
"""

from __future__ import annotations

import logging
import traceback
from contextlib import suppress
from typing import Any

from celery import Celery, signature
from kombu import serialization
from kombu.exceptions import EncodeError, SerializerNotInstalled
from kombu.utils.uuid import uuid

from celery_watermarks import apps
from celery_watermarks.errors import StoreError, Unroutable
from celery_watermarks.producer import outages, tenants
from celery_watermarks.records import Admission, Death
from celery_watermarks.transport import codec, flow_headers, naming, sending
from celery_watermarks.worker import archiving

logger = logging.getLogger("celery_watermarks")


def bury_body(
    app: Celery, body: Any, results: tuple[Any, ...] | None, error: BaseException
) -> None:
    """`results` are the arguments that it was to be sent with, or None if they are not known."""
    try:
        with outages.waiting_for_redis(app, Admission.CONTINUATION):
            _bury(app, _as_one_task(signature(body, app=app)), results, error)
    except Exception:
        logger.exception("Could not keep the unsent body of a chord as a dead letter.")


def _as_one_task(body: Any) -> Any:
    """A workflow goes behind Celery's own task that passes its argument on."""
    if not body.subtask_type:
        return body
    steps = [*(body.options.get("chain") or ()), body]
    return signature("celery.accumulate", kwargs={"index": 0}, chain=steps, app=body.app)


def _bury(app: Celery, task: Any, results: tuple[Any, ...] | None, error: BaseException) -> None:
    task_id, options = str(task.id or uuid()), task.options
    args = (*(() if task.immutable else results or ()), *task.args)
    headers, properties, body, _ = app.amqp.as_task_v2(
        *(task_id, task.task, args, task.kwargs),
        **{name: options.get(name) for name in ("chain", "chord", "group_id", "reply_to")},
        callbacks=options.get("link"),
        errbacks=options.get("link_error"),
    )
    if tenant := options.get("tenant") or tenants.inherited():
        headers[flow_headers.TENANT] = str(tenant)
    queue = _queue_for(app, task, error)
    store, label = apps.link_of(app).store, sending.task_id_of({"id": task_id})
    store.catalog.register(queue)

    def add(content: tuple[Any, Any, Any], remark: str = "") -> None:
        content_type, encoding, data = content
        data = data.encode() if isinstance(data, str) else data
        opened = codec.MessageParts(data, content_type, encoding, headers, properties, "", queue)
        detail = f"This body of a chord could not be sent{remark}: {error}"
        death = Death("failed", detail, type(error).__name__, traceback.format_exc())
        id = sending.new_publish_id()
        store.letters.add(queue, id, label, codec.encode(opened, label), death)

    if results is not None or task.immutable:
        with suppress(EncodeError, SerializerNotInstalled, StoreError):
            return add(
                serialization.dumps(body, options.get("serializer") or app.conf.task_serializer)
            )
    # An empty body, so that a replay cannot run it with the wrong arguments.
    return add(("application/json", "utf-8", ""), ", nor its arguments kept")


def _queue_for(app: Celery, task: Any, error: BaseException) -> str:
    """Its own, or else that of the member that was to send it."""
    if not isinstance(error, Unroutable):
        with suppress(Exception):
            queue = apps.queue_for(app, task.task, task.args, task.kwargs, task.options)
            naming.check_queue_name(queue)
            return queue
    member = app.current_worker_task
    route = (member.request.delivery_info if member else None) or {}
    own = archiving.queue_of(app, route.get("exchange") or "", route.get("routing_key") or "")
    return own or str(app.conf.task_default_queue)
