"""What every courier does, and how it reports a message that did not go."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Literal, NamedTuple

from celery import Celery
from kombu import Producer

from celery_watermarks.admission import UNLIMITED, Load
from celery_watermarks.outbox.entities import queue_named, rebuild_entity
from celery_watermarks.outbox.publishers.backoff import Backoff
from celery_watermarks.outbox.publishers.chords import Chords, needs_backend
from celery_watermarks.records import Outgoing
from celery_watermarks.transport import codec

logger = logging.getLogger("celery_watermarks")

Kind = Literal["outage", "away", "full", "behind", "failed", "permanent", "malformed"]


class Failure(NamedTuple):
    """An `outage` stops every message, `away` all of one queue's, and `full` only these.

    A message that is `behind` was not tried, since an earlier one with its ordering key did not go.
    None of the four is the message's fault.
    """

    kind: Kind
    error: Exception

    @property
    def is_unreachable(self) -> bool:
        return self.kind in ("outage", "away")


class OutboxPublisher(ABC):
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._open_producer: Producer | None = None
        self._chords = Chords(app)
        self._backoff = Backoff()

    def deliver(
        self, messages: Sequence[Outgoing], *, paced: bool = False
    ) -> Iterator[tuple[Sequence[Outgoing], Failure | None]]:
        """Publishes as it is iterated, in order within a queue, and yields each outcome."""
        stopped: dict[tuple[str, ...], Exception] = {}
        for run in self._runs(messages):
            yield from self._deliver_run(run, paced, stopped)

    def _deliver_run(
        self, run: Sequence[Outgoing], paced: bool, stopped: dict[tuple[str, ...], Exception]
    ) -> Iterator[tuple[Sequence[Outgoing], Failure | None]]:
        """`stopped` has the ordering keys of which a message did not go, each with the cause."""
        keys = list(filter(None, map(ordering_key_of, run)))
        cause = next((stopped[key] for key in keys if key in stopped), None)
        failure = Failure("behind", cause) if cause else self._attempt(run, paced)
        if failure and not failure.is_unreachable and len(run) > 1:
            for outgoing in run:
                yield from self._deliver_run([outgoing], paced, stopped)
            return
        if failure:
            stopped.update(dict.fromkeys(keys, failure.error))
        yield run, failure

    def room(self, queue: str) -> Load | Failure:
        """How much paced work the queue has room for now, going by its whole depth."""
        return self._measure(queue, self._room)

    def offer(self, queue: str, most: int, has_tenant: bool) -> Load | Failure:
        """How much of one tenant's paced work to offer. Where the room is not known, `most`."""
        return self._measure(queue, lambda _: self._offer(queue, most, has_tenant))

    def _measure(self, queue: str, read: Callable[[str], Load]) -> Load | Failure:
        began = monotonic()
        try:
            return self._known_failure(queue) or read(queue)
        except Exception as error:
            failure = self._failure(error, queue, began)
            # Any other fault shows again in a delivery, where it counts against the message.
            return failure if failure.is_unreachable else UNLIMITED._replace(messages=1)

    def close(self) -> None:
        producer, self._open_producer = self._open_producer, None
        if producer:
            # Unlike `release`, this says no goodbye to a broker that may never answer.
            with suppress(Exception):
                producer.connection.collect()

    @abstractmethod
    def _runs(self, messages: Sequence[Outgoing]) -> Iterable[Sequence[Outgoing]]:
        """Each run is for one queue, and is published whole or not at all."""

    @abstractmethod
    def _publish(self, run: Sequence[Outgoing], paced: bool) -> None: ...

    @abstractmethod
    def _room(self, queue: str) -> Load: ...

    def _offer(self, queue: str, most: int, has_tenant: bool) -> Load:
        return self._room(queue)

    @abstractmethod
    def _kind_of(self, error: Exception) -> Kind: ...

    @abstractmethod
    def _connect(self) -> Any: ...

    def _known_failure(self, queue: str) -> Failure | None:
        """Why the queue is not worth trying now."""
        return None

    @property
    def _producer(self) -> Producer:
        if self._open_producer is None:
            self._open_producer = Producer(self._connect(), auto_declare=False)
        return self._open_producer

    def _attempt(self, run: Sequence[Outgoing], paced: bool) -> Failure | None:
        try:
            for outgoing in run:
                codec.decode(outgoing.envelope, outgoing.task_id, inert=True)
        except ValueError as error:
            return Failure("malformed", error)
        if failure := self._prepare_chords(run):
            return failure
        began = monotonic()
        try:
            if failure := self._known_failure(run[0].queue):
                return failure
            self._declare(run[0])
            self._publish(run, paced)
        except Exception as error:
            return self._failure(error, run[0].queue, began)
        self._say_sent(run)
        return None

    def _failure(self, error: Exception, queue: str, tried_at: float) -> Failure:
        kind = self._kind_of(error)
        if kind != "full":
            # A new connection also declares again, for a broker that came back empty.
            self.close()
        return Failure(kind, error)

    def _prepare_chords(self, run: Sequence[Outgoing]) -> Failure | None:
        chords = [p.extras for p in run if p.extras and needs_backend(p.extras)]
        if chords and (cause := self._backoff.cause("result backend")):
            return Failure("full", cause)
        began = monotonic()
        try:
            for extras in chords:
                self._chords.prepare(extras)
        except Exception as error:
            outages = getattr(self._app.backend, "connection_errors", ())
            if not isinstance(error, outages) and not is_passing_reply(error):
                return Failure("failed", error)
            self._backoff.begin("result backend", error, began)
            return Failure("full", error)
        return None

    def _declare(self, outgoing: Outgoing) -> None:
        if outgoing.extras and "declare" in outgoing.extras:
            entities = [rebuild_entity(fields) for fields in outgoing.extras["declare"]]
        else:
            entities = [queue_named(self._app, outgoing.queue)]
        for entity in entities:
            self._producer.maybe_declare(entity)

    def _publish_through_kombu(self, outgoing: Outgoing, properties: Mapping[str, Any]) -> None:
        opened = codec.decode(outgoing.envelope, outgoing.task_id)
        properties = {**opened.properties, **properties}
        priority, channel = properties.pop("priority", 0), self._producer.channel
        content = (opened.content_type, opened.content_encoding)
        message = channel.prepare_message(
            opened.body, priority, *content, opened.headers, properties
        )
        if is_routed(outgoing):
            channel.basic_publish(message, exchange=opened.exchange, routing_key=opened.routing_key)
        else:
            channel.basic_publish(message, exchange="", routing_key=outgoing.queue)

    def _say_sent(self, run: Sequence[Outgoing]) -> None:
        events = [p.extras["sent_event"] for p in run if p.extras and "sent_event" in p.extras]
        if not events or self._backoff.cause("events"):
            return
        began = monotonic()
        try:
            for fields in events:
                self._app.amqp._event_dispatcher.publish("task-sent", fields, self._producer)
        except Exception as error:
            logger.warning("Could not send a task-sent event: %r", error)
            if self._kind_of(error) == "outage":
                self._backoff.begin("events", error, began)


def ordering_key_of(outgoing: Outgoing) -> tuple[str, ...]:
    """The key whose rows must keep their order, with the queue and the tenant within which it
    holds. Empty if the message has none. A unique key's rows do too, since the last one wins."""
    if not (flow := outgoing.flow) or not flow.needs_order:
        return ()
    key = [flow.ordering_key] if flow.ordering_key else [outgoing.task, flow.unique_key]
    return (outgoing.queue, flow.tenant, *key)


def is_routed(outgoing: Outgoing) -> bool:
    return isinstance(outgoing.extras, dict) and "declare" in outgoing.extras


def is_passing_reply(error: Exception) -> bool:
    """Whether a Redis that Kombu or Celery talks to is full, or cannot take writes for now."""
    return type(error).__name__ in ("OutOfMemoryError", "ReadOnlyError") or any(
        word in str(error) for word in ("'maxmemory'", "MISCONF", "NOREPLICAS", "BUSY ")
    )
