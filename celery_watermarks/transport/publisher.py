"""Publishes one Kombu message in two steps: `build` makes its record, and `submit` routes it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from celery_watermarks.errors import DuplicateSend, MessageTooLarge, NotStored, Unroutable
from celery_watermarks.records import CONTROL_LANE, Admission, Outgoing
from celery_watermarks.store.session import join_message
from celery_watermarks.transport import codec, flow_headers, naming, revoking, sending
from celery_watermarks.transport.batch import Batch
from celery_watermarks.transport.link import Link
from celery_watermarks.transport.topology import Topology
from celery_watermarks.transport.waiting import store_patiently

# `max_message_bytes` is for new work. This is what Redis takes, with room for a letter's head.
_LARGEST_CONTINUATION = 500_000_000
_MOST_REMEMBERED = 10_000


def task_fields_of(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """A task's `task`, `id`, `eta` and so on. Empty for any other message."""
    headers: Mapping[str, Any] = message["headers"]
    if "task" in headers:
        return headers
    return message["properties"].get(sending.PROTOCOL_1_FIELDS) or {}


def build(
    message: Mapping[str, Any],
    exchange: str,
    routing_key: str,
    admission: Admission = Admission.ORDINARY,
    most_bytes: float = math.inf,
) -> Outgoing:
    """Does no I/O. Until the record is routed, its queue is the routing key."""
    body, properties, task = message["body"] or b"", message["properties"], task_fields_of(message)
    if admission is Admission.CONTINUATION:
        most_bytes = max(most_bytes, _LARGEST_CONTINUATION)
    # Before the body is copied, for which there may be no memory.
    if len(body) > most_bytes + codec.MOST_BYTES_SAVED:
        raise MessageTooLarge(len(body), int(most_bytes))
    task_id, name, lane = sending.task_id_of(task), task.get("task"), sending.lane_of(properties)
    parts = codec.MessageParts(
        body.encode() if isinstance(body, str) else bytes(body),
        message["content-type"],
        message["content-encoding"],
        message["headers"],
        {k: v for k, v in properties.items() if k not in sending.SEND_PROPERTIES},
        exchange,
        routing_key,
    )
    if len(envelope := codec.encode(parts, task_id)) > most_bytes:
        raise MessageTooLarge(len(envelope), int(most_bytes))
    outgoing = Outgoing(
        queue=routing_key,
        id=properties.get(sending.PUBLISH_ID) or sending.new_publish_id(),
        task=str(name) if task else "",
        task_id=task_id,
        envelope=envelope,
        admission=Admission.CONTROL if lane == CONTROL_LANE else admission,
        lane=lane,
    )
    if task.get("eta") or task.get("expires"):
        outgoing.due_ms, outgoing.expires_ms = sending.due_ms_of(task), sending.expires_ms_of(task)
    if (key := properties.get("idempotency_key")) is not None:
        outgoing.idempotency_key = sending.idempotency_digest(name, key)
    if task and not flow_headers.NAMES.isdisjoint(headers := message["headers"]):
        outgoing.lane = flow_headers.finer_lane(lane, headers)
        outgoing.flow = flow_headers.flow_in(headers, merges=codec.implies_id(parts, task_id))
    return outgoing


class Publisher:
    """One channel's."""

    def __init__(self, link: Link, topology: Topology) -> None:
        self._link = link
        self._topology = topology
        self._good_names: set[str] = set()

    def publish(
        self,
        message: Mapping[str, Any],
        exchange: str,
        routing_key: str,
        admission: Admission,
        *,
        mandatory: bool = False,
        batch: Batch | None = None,
        beat_entry: str | None = None,
    ) -> None:
        properties = message["properties"]
        if exchange.endswith(".pidbox"):
            revoking.remember(self._link.store, exchange, message)
        if batch and (admission is Admission.ORDINARY or batch.admission is Admission.PACED):
            admission = batch.admission
        outgoing = build(
            message, exchange, routing_key, admission, self._link.options.max_message_bytes
        )
        if beat_entry is not None and not batch:
            outgoing.beat_entry = sending.idempotency_digest(outgoing.task, f"entry {beat_entry}")
        # Kombu's retry comes with the same properties. So it gets the same id, and is stored once.
        properties[sending.PUBLISH_ID] = outgoing.id
        try:
            self.submit(outgoing, exchange, properties, batch, mandatory=mandatory)
        except NotStored:
            del properties[sending.PUBLISH_ID]
            raise
        del properties[sending.PUBLISH_ID]

    def submit(
        self,
        outgoing: Outgoing,
        exchange: str,
        properties: Mapping[str, Any],
        batch: Batch | None,
        *,
        mandatory: bool = False,
    ) -> None:
        """Gives each of its queues a copy, in the batch or else in Redis."""
        patience, routing_key = sending.patience_of(properties), outgoing.queue
        # Celery's own traffic goes at once, but for the event that says a task was sent.
        if not (outgoing.task or routing_key == "task.sent"):
            batch = None
        topology, whole, broadcast = self._topology, b"", "none"
        if (
            not exchange
            and outgoing.task
            and routing_key in self._good_names
            and not topology.declarations.owed
        ):
            copies = [outgoing]
        else:
            whole = join_message(outgoing.task_id, outgoing.envelope) if exchange else b""
            queues, broadcast = topology.route(exchange, routing_key, b"" if batch else whole)
            if not queues and broadcast == "none" and (outgoing.task or mandatory):
                raise Unroutable(exchange, routing_key)
            if not exchange and len(self._good_names) < _MOST_REMEMBERED:
                self._good_names.add(routing_key)
            copies = [self._copy_for(queue, outgoing, properties) for queue in queues]

        if copies and batch:
            batch.patience = max(batch.patience, patience)
            batch.add(self._link, copies)
        elif copies and (firsts := store_patiently(self._link, copies, patience)):
            raise DuplicateSend(firsts[0])
        if broadcast == "due":
            send = partial(self._link.store.exchanges.broadcast, exchange, routing_key, whole)
            if batch:
                batch.when_committed(send)
            else:
                send()

    def _copy_for(self, queue: str, outgoing: Outgoing, properties: Mapping[str, Any]) -> Outgoing:
        if outgoing.task:
            return replace(outgoing, queue=queue)
        seconds = self._topology.transient_seconds(queue)
        if seconds and ("correlation_id" in properties or naming.is_control_or_events(queue)):
            # One of Celery's replies, which no mark judges.
            id, envelope, admission = outgoing.id, outgoing.envelope, Admission.CONTINUATION
            return Outgoing(queue, id, "", envelope, admission, transient_seconds=seconds)
        key = sending.idempotency_digest(queue, properties.get("idempotency_key"))
        return replace(outgoing, queue=queue, idempotency_key=key)
