"""Delivers to `watermarks://`: many messages in one script, and each at most once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from kombu.exceptions import OperationalError

from celery_watermarks import apps
from celery_watermarks.admission import Load, room_for_paced
from celery_watermarks.errors import (
    ConfigurationError,
    MessageTooLarge,
    QueueSaturated,
    SendUnconfirmed,
    StoreUnavailable,
    UnsupportedStore,
)
from celery_watermarks.facts import QueueStatus
from celery_watermarks.outbox.publishers.base import (
    Failure,
    Kind,
    OutboxPublisher,
    is_routed,
)
from celery_watermarks.records import Admission, Outgoing
from celery_watermarks.store.redis.server import is_cross_slot
from celery_watermarks.transport import codec, sending
from celery_watermarks.transport.batch import Batch
from celery_watermarks.transport.pacing import largest_batch


class WatermarksPublisher(OutboxPublisher):
    def __init__(self, app: Any) -> None:
        super().__init__(app)
        self._link = apps.link_of(app)
        self._shards = self._link.store.shards

    def _connect(self) -> Any:
        return self._app.connection_for_write().ensure_connection(max_retries=0)

    def _runs(self, messages: Sequence[Outgoing]) -> Iterator[Sequence[Outgoing]]:
        by_queue = sorted(messages, key=lambda outgoing: outgoing.queue)
        for _, run in groupby(by_queue, lambda p: (p.queue, is_routed(p) and p.id)):
            yield list(run)

    def _known_failure(self, queue: str) -> Failure | None:
        if cause := self._backoff.cause(("queue", queue)):
            return Failure("away", cause)
        if self._shards.prepare_publish(queue):
            return None
        endpoint = self._link.store.settings.endpoint
        return Failure("away", endpoint.unavailable("a shard that this queue needs is away."))

    def _failure(self, error: Exception, queue: str, tried_at: float) -> Failure:
        failure = super()._failure(error, queue, tried_at)
        if failure.kind != "outage" or not self._shards.is_sharded:
            return failure
        # On a Cluster the other shards may be well, and have room.
        was_whole = self._shards.are_whole()
        self._shards.look()
        # A master that has only now been found missing explains it, and will be avoided.
        if not was_whole or self._shards.are_whole():
            self._backoff.begin(("queue", queue), error, tried_at)
        return Failure("away", error)

    def _declare(self, outgoing: Outgoing) -> None:
        # Declaring reaches other shards, and a message that names its queue can go without.
        if is_routed(outgoing) or self._shards.are_whole():
            super()._declare(outgoing)

    def _publish(self, run: Sequence[Outgoing], paced: bool) -> None:
        limit = self._link.options.max_message_bytes
        if (size := max(len(outgoing.envelope) for outgoing in run)) > limit:
            raise MessageTooLarge(size, limit)
        routed = self._route(run[0]) if is_routed(run[0]) else None
        queues = (
            [m.queue for m in routed.messages.get(self._link, ())] if routed else [run[0].queue]
        )
        try:
            self._store(run, queues, Admission.PACED if paced else Admission.OUTBOX)
        except QueueSaturated as refusal:
            if refusal.can_fit or len(run) > 1:
                raise
            # Room for it will never appear, and it has been accepted.
            self._store(run, queues, Admission.OUTBOX)
        for broadcast in routed.afterwards if routed else ():
            broadcast()

    def _route(self, outgoing: Outgoing) -> Batch:
        """The transport finds the queues, and the batch keeps it from storing anything."""
        batch = Batch(Admission.OUTBOX)
        parts = codec.decode(outgoing.envelope, outgoing.task_id, inert=True)
        # A row without a task's name is still one that a queue must take.
        unrouted = replace(outgoing, queue=parts.routing_key, task=outgoing.task or "unknown")
        self._producer.channel.publisher.submit(unrouted, parts.exchange, {}, batch)
        return batch

    def _store(self, run: Sequence[Outgoing], queues: Sequence[str], admission: Admission) -> None:
        messages = [
            replace(
                p, queue=queue, admission=admission, expires_ms=sending.expires_ms_in(p.envelope)
            )
            for queue in queues
            for p in run
        ]
        publish = self._link.store.publishing.publish
        firsts = set(publish(messages, relayed=True)) if messages else set()
        # A re-send is not a duplicate of its own first delivery.
        resent = {outgoing.id for outgoing in run if outgoing.resent and outgoing.task_id in firsts}
        if again := [replace(m, idempotency_key="") for m in messages if m.id in resent]:
            publish(again, relayed=True)

    def _room(self, queue: str) -> Load:
        return _room_in(apps.status_in_redis(self._app, queue))

    def _offer(self, queue: str, most: int, has_tenant: bool) -> Load:
        status = apps.status_in_redis(self._app, queue)
        if not (has_tenant or status.tenants or status.soft_wait or status.hard_wait):
            return _room_in(status)
        # The depth does not tell a tenant's room, nor the wait. Redis judges those as it stores.
        largest = largest_batch(status)
        return largest._replace(messages=min(largest.messages, most))

    def _kind_of(self, error: Exception) -> Kind:
        if isinstance(error, QueueSaturated):
            return "outage" if error.reason == "memory" else "full"
        if is_cross_slot(error):
            return "failed"
        if isinstance(
            error, StoreUnavailable | SendUnconfirmed | UnsupportedStore | OperationalError
        ):
            return "outage"
        return "permanent" if isinstance(error, MessageTooLarge | ConfigurationError) else "failed"


def _room_in(status: QueueStatus) -> Load:
    return room_for_paced(apps.marks_of(status), Load(status.depth, status.bytes))
