"""One channel's messages between their claim and their settlement."""

from __future__ import annotations

import gc
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from celery_watermarks.records import Claimed, Death, Outgoing
from celery_watermarks.store.leasing import (
    Lease,
    Progress,
    Settlement,
    Stage,
    acknowledgement,
    burial,
    keying,
    parking,
    release,
)
from celery_watermarks.transport import codec
from celery_watermarks.transport.consumer.message import Message, undecodable
from celery_watermarks.transport.link import Link

delivery_tags = itertools.count(1)


@dataclass(slots=True)
class Delivery:
    lease: Lease
    message: Message
    at_once: bool
    """Its ack is sent at once, and does not wait to ride on the next claim."""
    is_revoked: bool
    """A person has ordered it deleted, so it never becomes a dead letter."""
    has_started: bool = False
    """Its start has been recorded."""
    ignores_acks: bool = False
    """See `QoS.ignoring_acks`."""


class QoS:
    """Stands in for Kombu's class of this name. Celery patches `can_consume` on the instance."""

    def __init__(self, channel: Any, link: Link, on_settled: Callable[[], None]) -> None:
        self.prefetch_count = 0
        self.unsettled: dict[int, Delivery] = {}
        self._channel = channel
        self._link = link
        self._keeper = link.keeper
        self._on_settled = on_settled

    def can_consume(self) -> bool:
        return not self.prefetch_count or len(self.unsettled) < self.prefetch_count

    def open(self, lease: Lease, claimed: Claimed, *, at_once: bool = False) -> Message | None:
        """The message for the application, or None if it is buried."""
        try:
            opened = codec.decode(claimed.envelope, claimed.task_id)
        except ValueError as error:
            self._send(self._burial(lease, undecodable(error)), True)
            return None
        message = Message(opened, self._channel, next(delivery_tags), claimed.redelivered)
        message.lease, message.ready_at = lease, claimed.ready_at
        if claimed.suspect:
            message.is_suspect = True
        self.unsettled[message.delivery_tag] = Delivery(lease, message, at_once, claimed.revoked)
        return message

    def holds(self, message: Message) -> bool:
        return message.delivery_tag in self.unsettled

    def start(self, message: Message, stage: Stage = "started") -> bool:
        """Records a start. If that fails the message goes back, and must not be run."""
        if not (delivery := self.unsettled.get(message.delivery_tag)):
            return False
        if not self._keeper.record(delivery.lease, stage):
            self.release(message.delivery_tag, "unseen", at_once=False)
            return False
        delivery.has_started = True
        return True

    def detach(self, message: Message, is_running: Callable[[], bool]) -> Detached | None:
        """Takes a message out of the prefetch limit, so that its early ack will do nothing."""
        if not (delivery := self.unsettled.pop(message.delivery_tag, None)):
            return None
        self._keeper.keep_while(delivery.lease, is_running)
        self._on_settled()
        return Detached(self, delivery)

    def note_read(self, message: Message) -> None:
        """Takes back the start that a claim charged, if the message was read and now only waits."""
        if (delivery := self.unsettled.get(message.delivery_tag)) and not delivery.has_started:
            self._keeper.record(delivery.lease, "waiting")

    def park(self, tag: int, task_name: str, grace_seconds: float) -> None:
        if delivery := self.unsettled.get(tag):
            self._settle(tag, parking(delivery.lease, task_name, grace_seconds), at_once=False)

    def add_keys(self, tag: int, keyed: Outgoing) -> None:
        """Gives the message back as `keyed`, which flow control then holds to its keys."""
        if delivery := self.unsettled.get(tag):
            self._settle(tag, keying(delivery.lease, keyed), at_once=False)

    def ack(self, tag: int) -> None:
        if (delivery := self.unsettled.get(tag)) and not delivery.ignores_acks:
            if death := delivery.message.death_on_ack():
                self.bury(tag, death)
            else:
                self._settle(tag, acknowledgement(delivery.lease), delivery.at_once)

    def reject(self, tag: int, requeue: bool = False) -> None:
        if requeue:
            self.release(tag, "started")
        elif (delivery := self.unsettled.get(tag)) and not delivery.ignores_acks:
            self.bury(tag, delivery.message.death_on_reject())

    @contextmanager
    def ignoring_acks(self, tag: int) -> Iterator[None]:
        """Within the block, no ack or reject ends the message. `complete` and `bury` still do."""
        if not (delivery := self.unsettled.get(tag)):
            yield
            return
        before, delivery.ignores_acks = delivery.ignores_acks, True
        try:
            yield
        finally:
            delivery.ignores_acks = before

    def complete(self, tag: int) -> None:
        """Ends the message as done."""
        if delivery := self.unsettled.get(tag):
            self._settle(tag, acknowledgement(delivery.lease), delivery.at_once)

    def bury(self, tag: int, death: Death, *, notify_waiters: bool = True) -> None:
        """Makes it a dead letter. With `notify_waiters`, some worker will then fail its result."""
        if delivery := self.unsettled.get(tag):
            self._settle(tag, self._ending(delivery, death, notify_waiters))

    def _ending(self, delivery: Delivery, death: Death, notify_waiters: bool) -> Settlement:
        if delivery.is_revoked:
            return acknowledgement(delivery.lease)
        return self._burial(delivery.lease, death, notify_waiters)

    def _burial(self, lease: Lease, death: Death, notify_waiters: bool = True) -> Settlement:
        signed = death._replace(worker=self._channel.application.name)
        return burial(lease, signed, untold=notify_waiters)

    def release(self, tag: int, progress: Progress, *, at_once: bool = True) -> None:
        if delivery := self.unsettled.get(tag):
            self._settle(tag, release(delivery.lease, progress), at_once)

    def release_abandoned(self, tags: Iterable[int]) -> int:
        """Gives back those to which the application has no reference left. Returns how many."""
        looked_at = {tag: one for tag in tags if (one := self.unsettled.get(tag))}
        references = {tag: weakref.ref(one.message) for tag, one in looked_at.items()}
        for delivery in looked_at.values():
            delivery.message = cast(Message, weakref.proxy(delivery.message))
        gc.collect()
        abandoned = 0
        for tag, delivery in looked_at.items():
            if message := references[tag]():
                delivery.message = message
            elif tag in self.unsettled:
                self.release(tag, "started", at_once=False)
                abandoned += 1
        return abandoned

    def let_go(self) -> None:
        """The channel is closing. What has not started goes back to its queue."""
        running = self._channel.application.running_messages() if self.unsettled else {}
        for tag, delivery in list(self.unsettled.items()):
            if tag in running:
                self._keeper.keep_while(delivery.lease, running[tag])
            elif delivery.ignores_acks:
                # Another thread is about to end it.
                self._keeper.keep_while(delivery.lease, partial(getattr, delivery, "ignores_acks"))
            else:
                self.release(tag, "seen", at_once=False)
        self._keeper.try_to_flush()

    def _settle(self, tag: int, settlement: Settlement, at_once: bool = True) -> None:
        if self.unsettled.pop(tag, None):
            self._send(settlement, at_once or self._channel.closed)
            self._on_settled()

    def _send(self, settlement: Settlement, at_once: bool) -> None:
        self._keeper.settle_soon(settlement)
        if at_once:
            self._keeper.try_to_flush()


class Detached:
    """A message that is still leased, though its application counts it as acknowledged."""

    def __init__(self, qos: QoS, delivery: Delivery) -> None:
        self.lease = delivery.lease
        self._qos = qos
        self._delivery: Delivery | None = delivery

    def complete(self) -> None:
        if delivery := self._take():
            self._qos._send(acknowledgement(self.lease), delivery.message.channel.closed)

    def bury(self, death: Death, *, notify_waiters: bool = True) -> None:
        if delivery := self._take():
            self._qos._send(self._qos._ending(delivery, death, notify_waiters), True)

    def give_back(self) -> None:
        """Returns it to its queue, as one that has not started."""
        if self._take():
            self._qos._send(release(self.lease, "unseen"), False)

    def _take(self) -> Delivery | None:
        """The delivery, for the first caller only."""
        delivery, self._delivery = self._delivery, None
        return delivery
