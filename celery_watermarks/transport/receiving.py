"""One channel's messages between their claim and their settlement."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from celery_watermarks.records import Claimed, Death
from celery_watermarks.store.leasing import (
    Hold,
    Progress,
    Settlement,
    acknowledgement,
    burial,
    release,
)
from celery_watermarks.transport import envelope
from celery_watermarks.transport.link import Link
from celery_watermarks.transport.message import Message, undecodable

delivery_tags = itertools.count(1)


class Delivery(NamedTuple):
    hold: Hold
    message: Message
    at_once: bool
    """Its ack does not wait for company."""


class QoS:
    """Stands in for Kombu's class of this name. Celery patches `can_consume` on the instance."""

    def __init__(self, channel: Any, link: Link, on_settled: Callable[[], None]) -> None:
        self.prefetch_count = 0
        self.unsettled: dict[int, Delivery] = {}
        self._channel = channel
        self._link = link
        self._leases = link.leases
        self._on_settled = on_settled

    def can_consume(self) -> bool:
        return not self.prefetch_count or len(self.unsettled) < self.prefetch_count

    def open(self, hold: Hold, claimed: Claimed, *, at_once: bool = False) -> Message | None:
        """The message for the application, or None if it is buried or no longer ours."""
        if claimed.alone:
            self._leases.flush()
            if not self._link.store.leasing.start_alone(hold):
                self._leases.held.discard(hold)
                return None
        try:
            opened = envelope.decode(claimed.envelope, claimed.task_id)
        except ValueError as error:
            self._send(self._burial(hold, undecodable(error)), True)
            return None
        message = Message(opened, self._channel, next(delivery_tags), claimed.redelivered)
        self.unsettled[message.delivery_tag] = Delivery(hold, message, at_once or claimed.alone)
        return message

    def ack(self, tag: int) -> None:
        if delivery := self.unsettled.get(tag):
            if death := delivery.message.death_on_ack():
                self.bury(tag, death)
            else:
                self._settle(tag, acknowledgement(delivery.hold), delivery.at_once)

    def reject(self, tag: int, requeue: bool = False) -> None:
        if requeue:
            self.release(tag, "started")
        elif delivery := self.unsettled.get(tag):
            self.bury(tag, delivery.message.death_on_reject())

    def bury(self, tag: int, death: Death) -> None:
        if not (delivery := self.unsettled.get(tag)):
            return
        hold, message, _ = delivery
        if message.may_be_buried:
            self._settle(tag, self._burial(hold, death, untold=not message.waiters_know))
        else:
            self._settle(tag, acknowledgement(hold))

    def _burial(self, hold: Hold, death: Death, *, untold: bool = True) -> Settlement:
        return burial(hold, death._replace(worker=self._channel.consumer_name), untold=untold)

    def release(self, tag: int, progress: Progress, *, at_once: bool = True) -> None:
        if delivery := self.unsettled.get(tag):
            self._settle(tag, release(delivery.hold, progress), at_once)

    def let_go(self) -> None:
        """The channel is closing. What has not started goes back to its queue."""
        running = self._channel.running_messages() if self.unsettled else {}
        for tag, delivery in list(self.unsettled.items()):
            if delivery.message.death:
                self.bury(tag, delivery.message.death)
            elif tag in running:
                self._leases.keep_while(delivery.hold, running[tag])
            else:
                self.release(tag, "seen", at_once=False)
        self._leases.try_to_flush()

    def _settle(self, tag: int, settlement: Settlement, at_once: bool = True) -> None:
        if self.unsettled.pop(tag, None):
            self._send(settlement, at_once or self._channel.closed)
            self._on_settled()

    def _send(self, settlement: Settlement, at_once: bool) -> None:
        self._leases.settle_soon(settlement)
        if at_once:
            self._leases.try_to_flush()
