"""Lets Celery build its messages as usual, and writes them to the outbox instead of the broker."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar

from celery import Celery
from celery.canvas import Signature
from kombu import Producer

from celery_watermarks import apps, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.outbox import storage
from celery_watermarks.outbox.entities import describe_entity, queue_named
from celery_watermarks.producer import context, tenants
from celery_watermarks.producer.quiet_backend import QuietBackend
from celery_watermarks.records import Admission, Extras, Outgoing
from celery_watermarks.transport import flow_headers, naming, publisher, sending
from celery_watermarks.transport.batch import Batch


@dataclass
class OutboxBatch(Batch):
    """The rows that one statement will write."""

    is_for_outbox: ClassVar[bool] = True

    app: Celery = None
    rows: list[Outgoing] = field(default_factory=list)
    backends: dict[int, QuietBackend] = field(default_factory=dict)


@contextmanager
def writing(app: Celery, using: str | None, *, spilled: bool = False) -> Iterator[OutboxBatch]:
    """Write all that the block sends to the outbox, together. The outermost block decides."""
    sender = context.current(app)
    if isinstance(outer := sender.batch, OutboxBatch):
        if outer.app is not sender.app:
            raise ConfigurationError(
                f"These tasks belong to the apps {outer.app.main!r} and {sender.app.main!r}, and "
                "an outbox feeds one app's broker. Nothing was written. Send the other app's tasks "
                "with delay()."
            )
        yield outer
        return
    outbox = storage.needed_for("outbox=True")
    batch = sender.batch = OutboxBatch(Admission.OUTBOX, app=sender.app)
    try:
        with sender:
            yield batch
    finally:
        for backend in batch.backends.values():
            backend.end_capture()
    if batch.rows:
        (outbox.spill if spilled else outbox.write)(app, batch.rows, using)
        context.note_send()


def recording(app: Celery, batch: Any) -> dict[str, Any]:
    """The options that make `send_task` give its message, and its event, to this batch."""
    recorder = _Recorder(app, batch)
    events = SimpleNamespace(publish=recorder.keep_event)
    return {"producer": recorder, "connection": None, "event_dispatcher": events}


def backend_in_use(backend: Any) -> Any:
    """An outbox send must not need the result backend, which may be the Redis that is down."""
    if not isinstance(batch := context.open_batch(), OutboxBatch) or backend.app is not batch.app:
        return backend
    return batch.backends.setdefault(id(backend), QuietBackend(backend))


def continues_accepted_work(app: Celery) -> bool:
    """Whether what is being sent now may never be refused."""
    return context.current(app).admission.exempt


def eagerly_on_commit(signature: Signature, using: str | None, *args: Any, **options: Any) -> Any:
    """What the outbox does under `task_always_eager`. Returns a result with the task's id."""
    frozen = signature.clone()
    frozen.options.pop("outbox", None)
    result = frozen.freeze(options.get("task_id"))
    send = tenants.for_later(signature.app, partial(frozen.apply_async, *args, **options))
    storage.needed_for("outbox=True").on_commit(send, using)
    return result


class _Channel:
    """Keeps the one message that a producer gives it."""

    def prepare_message(
        self,
        body: Any,
        priority: int | None,
        content_type: str,
        content_encoding: str,
        headers: dict[str, Any],
        properties: dict[str, Any],
    ) -> dict[str, Any]:
        properties["priority"] = priority or 0
        content = {"content-type": content_type, "content-encoding": content_encoding}
        return {"body": body, "headers": headers, "properties": properties, **content}

    def basic_publish(self, message: Any, exchange: str, routing_key: str, **_: Any) -> None:
        self.published = message, exchange or "", routing_key or ""


class _Recorder(Producer):  # type: ignore[misc]
    """A producer with no connection, whose messages become rows."""

    # What Celery, and Sentry's wrapper of `publish`, ask of a producer's connection.
    connection = SimpleNamespace(
        _reraise_as_library_errors=nullcontext, transport=SimpleNamespace(driver_type="outbox")
    )

    def __init__(self, app: Celery, batch: OutboxBatch) -> None:
        super().__init__(None, auto_declare=False)
        self.channel = _Channel()
        self._app = app
        self._batch = batch
        self._row: Outgoing | None = None

    def publish(self, body: Any, declare: Any = None, **options: Any) -> None:
        super().publish(body, **{**options, "retry": False})
        message, exchange, routing_key = self.channel.published
        message["properties"].pop(sending.PUBLISH_ID, None)
        declare = declare or []
        queue = (declare[0].name if declare else exchange) if exchange else routing_key
        # What the broker would refuse later must fail now, while the caller can hear of it.
        if apps.uses_watermarks(self._app):
            naming.check_queue_name(queue)
        row = publisher.build(message, exchange, routing_key, most_bytes=self._most_bytes())
        row.queue, row.lane = queue, flow_headers.whole_lane(row.lane)

        extras: Extras = {}
        for backend in self._batch.backends.values():
            extras.update(backend.take_held())
        if exchange or not self._is_as_configured(declare, row.queue):
            extras["declare"] = [describe_entity(entity) for entity in declare]
        row.extras, self._row = extras or None, row
        self._batch.rows.append(row)

    def keep_event(self, type: str, fields: dict[str, Any], *_: Any, **__: Any) -> None:
        if self._row:
            self._row.extras = {**(self._row.extras or {}), "sent_event": fields}

    def _most_bytes(self) -> float:
        if apps.uses_watermarks(self._app):
            return apps.link_of(self._app).options.max_message_bytes
        given = self._app.conf.broker_transport_options.get("max_message_bytes")
        return values.size("max_message_bytes", given) if given else math.inf

    def _is_as_configured(self, declare: list[Any], queue: str) -> bool:
        """Then the relay can declare it from its own settings, and the row stays small."""
        return all(entity is queue_named(self._app, queue) for entity in declare)
