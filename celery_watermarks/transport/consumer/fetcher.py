"""Claims for one channel, in batches within the prefetch limit, and hands the messages over."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, zip_longest
from time import monotonic
from typing import Any

from celery_watermarks.records import FIRST_LANE, Claimed
from celery_watermarks.store.leasing import Claim, ClaimRequest, Lease, StartedClaim, release
from celery_watermarks.store.redis.cluster_leasing import insisting
from celery_watermarks.store.redis.subscriber import Push
from celery_watermarks.transport.consumer.event_loop import EventLoop
from celery_watermarks.transport.consumer.lease_keeper import ACK_DELAY
from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.transport.consumer.prefetch import LONGEST_WAIT, Prefetch
from celery_watermarks.transport.consumer.qos import QoS
from celery_watermarks.transport.consumer.queue_selector import QueueSelector
from celery_watermarks.transport.link import Link
from celery_watermarks.transport.topology import Topology

_LONGEST_TURN = 0.001


@dataclass(eq=False)
class Consumer:
    queue: str
    no_ack: bool
    callback: Callable[[Message], Any]


class Fetcher:
    def __init__(self, channel: Any, link: Link, topology: Topology, event_loop: EventLoop) -> None:
        self._channel = channel
        self._keeper = link.keeper
        self._topology = topology
        self._event_loop = event_loop
        self.qos = QoS(channel, link, self._on_settled)
        self._selector = QueueSelector(link.options.queue_order_strategy)
        self._claiming: dict[str, deque[Consumer]] = {}
        self._claimed: deque[tuple[Lease, Claimed]] = deque()
        self._parked: dict[str, bytes] = {}
        """For each queue, the digests of the parked tasks that this channel's application knows."""
        self._ahead: StartedClaim | None = None
        """The claim that is under way while a pool runs a batch. It counts toward the prefetch."""
        self._ahead_due = 0.0
        self._prefetch = Prefetch(channel, self.qos, self._selector)
        self._policy = self._prefetch.claim_ahead
        self._last_activity = 0.0

    def start_claiming(self, consumer: Consumer) -> None:
        self._channel.application.start_consuming(consumer.queue)
        self._claiming.setdefault(consumer.queue, deque()).append(consumer)
        self._selector.add(consumer.queue)
        self._event_loop.add(self)

    def stop_claiming(self, consumer: Consumer) -> None:
        queue = consumer.queue
        if consumer in (others := self._claiming.get(queue, deque())):
            others.remove(consumer)
        if others or self._claiming.pop(queue, None) is None:
            return
        self._selector.remove(queue)
        if not self._claiming:
            self._event_loop.remove(self)
        self._finish_ahead()
        self._give_back(queue)

    def _give_back(self, queue: str) -> None:
        unseen = [h for h, _ in self._claimed if h.queue == queue and self._keeper.take(h)]
        self._claimed = deque(entry for entry in self._claimed if entry[0].queue != queue)
        if not self._event_loop.inherited:
            for lease in unseen:
                self._keeper.settle_soon(release(lease, "unseen"))
            self._keeper.try_to_flush()

    def get(self, queue: str, no_ack: bool) -> Message | None:
        request = ClaimRequest(queue, 1, self._topology.transient_seconds(queue))
        while True:
            with insisting():
                (claim,) = self._keeper.claim([request])
            if not claim.messages and claim.following is None:
                return None
            for lease, claimed in zip(claim.leases, claim.messages, strict=True):
                message = self.qos.open(lease, claimed, at_once=True)
                if message and (not claimed.suspect or self.qos.start(message)):
                    if no_ack:
                        self.qos.ack(message.delivery_tag)
                    return message

    def wake(self, queue: str, push: Push) -> None:
        # An answer that is older than this wake-up must not put the queue back to sleep.
        self._finish_ahead()
        self._selector.wake(queue, has_control=push.data == b"control")

    def ready_at(self) -> float:
        if self._claimed:
            return 0
        flush_at = self._keeper.flush_at
        if self._ahead:
            return 0 if self._channel.application.idle_slots() else min(flush_at, self._ahead_due)
        if not (room := self._prefetch.room()):
            return flush_at
        idle = self._channel.application.idle_slots()
        # While the application has work, free places wait for more, but no longer than their acks.
        has_work = 2 * room < self._prefetch.largest_claim() if idle is None else not idle
        if flush_at < math.inf and has_work:
            return flush_at
        if idle == 0 and not self._selector.ask_at:
            return math.inf if self._selector.needs_idle else self._selector.backlog_at()
        return min(flush_at, self._selector.ask_at)

    def recheck_at(self) -> float:
        """When to look for room that comes with no call to this channel: soon, then less often."""
        if not (
            self._prefetch.asks_for_each
            or self._selector.needs_idle
            or (self.qos.unsettled and self._channel.application.queues_its_acks)
        ):
            return math.inf
        now = monotonic()
        return now + min(max((now - self._last_activity) / 2, 0.002), 0.25)

    def step(self) -> bool:
        if self.ready_at() > monotonic():
            return False
        if not self._claimed:
            self._refill()
        if self._claimed:
            return self._deliver_some()
        if self._keeper.flush_at <= monotonic():
            self._keeper.flush()
        return False

    def _requests(self, room: int, idle: int = 0) -> list[ClaimRequest]:
        """`idle` is how many of the messages could start at once."""
        shares, last_lane = self._selector.share_out(room)
        seconds_of, parked = self._topology.transient_seconds, self._parked
        # Among the answers of several queues, any message may end up behind the others.
        idle = idle if len(shares) == 1 or room <= idle else 0
        return [
            ClaimRequest(queue, amount, seconds_of(queue), last_lane, parked.get(queue, b""), idle)
            for queue, amount in shares.items()
        ]

    def _refill(self) -> None:
        half = self._prefetch.half_to_overlap()
        if earlier := self._ahead:
            self._ahead = None
            if half and self._policy.before_the_answer(self._channel.application):
                self._claim_ahead(half, promised=earlier.amount)
            self._finish(earlier)
        elif room := self._prefetch.fair_share():
            # Only a claim on one queue can be left under way.
            self._claim(half if 0 < half < room and len(self._requests(room)) == 1 else room)
        self._policy.note_batch(in_hand := len(self._claimed))
        if half and in_hand and not self._ahead:
            self._claim_ahead(half, promised=in_hand)

    def _claim_ahead(self, most: int, promised: int) -> None:
        """`promised` is how much of the room is for messages that are yet to be delivered."""
        self._ahead = self._start_claim(min(most, self._prefetch.fair_share() - promised))
        self._ahead_due = monotonic() + ACK_DELAY
        self._keeper.give_back_untaken_at(self, monotonic() + LONGEST_WAIT)

    def _claim(self, room: int) -> None:
        idle = self._channel.application.idle_slots()
        if requests := self._requests(room, 1 if idle is None else idle):
            asked_at = self._policy.clock()
            claims = self._keeper.claim(requests)
            self._policy.note_claim(asked_at)
            self._take_in(claims)

    def _start_claim(self, room: int) -> StartedClaim | None:
        requests = self._requests(room) if room > 0 else []
        return self._keeper.start_claim(requests[0]) if len(requests) == 1 else None

    def _finish_ahead(self) -> None:
        started, self._ahead = self._ahead, None
        if started:
            self._finish(started)

    def _finish(self, started: StartedClaim) -> None:
        if claim := self._keeper.finish_claim(started):
            self._take_in([claim])

    def _take_in(self, claims: list[Claim]) -> None:
        batches = []
        for claim in claims:
            if claim.parked or self._parked:
                self._note_parked(claim)
            self._selector.record(claim)
            batches.append(zip(claim.leases, claim.messages, strict=True))
        in_turns = batches[0] if len(batches) == 1 else chain.from_iterable(zip_longest(*batches))
        fresh = list(filter(None, in_turns))
        self._claimed.extend(fresh)
        # Not those already in hand, which the keeper may be giving back.
        self._keeper.untaken.update(fresh)
        for claim in claims:
            # The consumer may have been cancelled during the claim.
            if claim.queue not in self._claiming:
                self._give_back(claim.queue)
            elif claim.has_untold:
                self._channel.application.notify_waiters(claim.queue)

    def _note_parked(self, claim: Claim) -> None:
        if known := b"".join(filter(self._channel.application.knows_task, claim.parked)):
            self._parked[claim.queue] = known
            if claim.following is None:
                claim.following = FIRST_LANE
        else:
            self._parked.pop(claim.queue, None)

    def _deliver_some(self) -> bool:
        """Delivers those that fit in one turn of the loop, which costs as much as a short task."""
        turn_ends = monotonic() + _LONGEST_TURN
        delivered = self._deliver_next()
        while self._claimed and monotonic() < turn_ends and self._channel.application.catch_up():
            if not self._claimed:
                break
            delivered |= self._deliver_next()
        return delivered

    def _deliver_next(self) -> bool:
        lease, claimed = self._claimed.popleft()
        now = monotonic()
        is_last = not (self._claimed or self._ahead)
        ahead = self._start_claim(self._prefetch.share_ahead()) if is_last else None
        # On the solo pool a delivery runs the task, and the other messages must not wait for long.
        waiting = self._claimed or ahead or self._ahead
        self._keeper.give_back_untaken_at(self, now + LONGEST_WAIT if waiting else math.inf)
        if not ahead:
            return self._deliver(lease, claimed)
        asked_at = self._policy.clock()
        try:
            delivered = self._deliver(lease, claimed)
            # The keeper can then send this message's ack, should the answer be slow.
            self._channel.application.catch_up()
            return delivered
        finally:
            if claim := self._keeper.finish_claim(ahead):
                self._policy.note_claim(asked_at)
                self._take_in([claim])

    def _deliver(self, lease: Lease, claimed: Claimed) -> bool:
        if not self._keeper.take(lease):
            return False
        # Another thread may be cancelling the consumer.
        if not (consumers := self._claiming.get(lease.queue)):
            self._keeper.settle_soon(release(lease, "unseen"))
            return False
        try:
            message = self.qos.open(lease, claimed)
        except BaseException:
            self._keeper.settle_soon(release(lease, "unseen"))
            raise
        if message is None:
            return False
        consumers.rotate(-1)
        consumer, self._last_activity = consumers[-1], monotonic()
        if consumer.no_ack:
            self.qos.ack(message.delivery_tag)
        started_at = self._policy.clock()
        self._channel.application.receive(message, consumer.callback, claimed)
        self._policy.note_delivery(started_at)
        self._policy.has_keys = claimed.has_keys
        return True

    def _on_settled(self) -> None:
        self._last_activity = monotonic()
        application = self._channel.application
        # Waking the loop would take the GIL from a pool that still has work. See `recheck_at`.
        if (
            not (application.queues_its_acks and self.qos.unsettled)
            or application.idle_slots() != 0
        ):
            self._event_loop.nudge()
