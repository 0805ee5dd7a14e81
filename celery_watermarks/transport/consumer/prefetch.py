"""Decides how many messages one channel may claim."""

from __future__ import annotations

from time import monotonic
from typing import Any

from celery_watermarks.transport.consumer.claim_ahead import ClaimAhead
from celery_watermarks.transport.consumer.qos import QoS
from celery_watermarks.transport.consumer.queue_selector import QueueSelector

LARGEST_CLAIM = 128
LONGEST_WAIT = 0.1
"""For how long a claimed message may wait behind a delivery, before it is given back."""


class Prefetch:
    def __init__(self, channel: Any, qos: QoS, selector: QueueSelector) -> None:
        self._channel = channel
        self._qos = qos
        self._selector = selector
        self.claim_ahead = ClaimAhead()

    @property
    def asks_for_each(self) -> bool:
        """Whether `worker_disable_prefetch` has replaced `can_consume`, to judge each message."""
        return "can_consume" in vars(self._qos)

    def largest_claim(self) -> int:
        # With no prefetch limit, a consumer that takes one message and stops must strand none.
        limit = self._qos.prefetch_count
        return min(limit, LARGEST_CLAIM) if limit and not self.asks_for_each else 1

    def room(self) -> int:
        qos = self._qos
        if not qos.can_consume():
            return 0
        return min(max(qos.prefetch_count - len(qos.unsettled), 1), self.largest_claim())

    def fair_share(self) -> int:
        """How many to claim now. While other consumers may be idle, only what can start at once."""
        if not (room := self.room()):
            return 0
        self._selector.ring_alarms()
        idle = self._channel.application.idle_slots()
        if self._selector.needs_idle:
            return min(room, 1 if idle is None else idle)
        if idle is not None and monotonic() < self._selector.backlog_at():
            return min(room, idle)
        return 1 if self.claim_ahead.delivery_seconds > LONGEST_WAIT / 2 else room

    def share_ahead(self) -> int:
        """How many to claim while the last message in hand is being delivered."""
        application, limit = self._channel.application, self._qos.prefetch_count
        pays = self.claim_ahead.during_last_delivery(application, limit)
        return self.fair_share() - 1 if pays else 0

    def half_to_overlap(self) -> int:
        """Half a full claim, if a pool should run one half while the other is fetched. Else 0."""
        pays = self.claim_ahead.in_halves(self._channel.application, self._qos.prefetch_count)
        has_backlog = pays and monotonic() >= self._selector.backlog_at()
        return self.largest_claim() // 2 if has_backlog and not self._selector.needs_idle else 0
