"""The leases that this process holds, and the thread that keeps them.

They belong to the process, not to a channel, because a task outlives a reconnect. The keeper is a
native thread with its own connection, because the event loop stands still while a solo task runs
and during a warm shutdown, and a greenlet cannot interrupt a busy one.
"""

from __future__ import annotations

import atexit
import dataclasses
import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from celery_watermarks.errors import StoreUnavailable, WatermarksError
from celery_watermarks.records import Claimed
from celery_watermarks.store import Store
from celery_watermarks.store.leasing import (
    Claim,
    ClaimRequest,
    Lease,
    Settlement,
    Stage,
    StartedClaim,
    release,
)
from celery_watermarks.transport import native_threads
from celery_watermarks.transport.queue_events import announce

logger = logging.getLogger("celery_watermarks")

# How long an ack may wait for a claim to ride on, and when the keeper sends it instead.
ACK_DELAY = 0.005
_ACK_BACKSTOP = 0.008
_RETRY_SECONDS = 0.1


class LeaseKeeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._renewal_period = store.settings.lease_seconds / 3
        self._start_empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_empty)
        atexit.register(self._give_back_all)

    def _start_empty(self) -> None:
        # No lock: each change is one operation on a dict or set, and all settling can be repeated.
        self.held: set[Lease] = set()
        self.untaken: dict[Lease, Claimed] = {}
        """Claimed, and not yet handed to the application. Whoever pops one decides its fate."""
        self._started: dict[str, tuple[StartedClaim, float]] = {}
        """By token, with when it was sent. Whoever pops one reads its answer."""
        self._give_back_at: dict[object, float] = {}
        self.unsent: dict[Lease, Settlement] = {}
        self._unsent_since = 0.0
        self._orphans: dict[Lease, Callable[[], bool]] = {}
        self._doubted: set[Lease] = set()
        self._alarm: Any = None
        self._parked = False
        self._sweep_from = 0.0
        self._failed_at = -math.inf
        self.inspectors: dict[object, Callable[[], None]] = {}
        """Called before each renewal, to give back what their channels have lost track of."""

    @property
    def flush_at(self) -> float:
        return self._unsent_since + ACK_DELAY if self.unsent else math.inf

    def claim(self, requests: Sequence[ClaimRequest]) -> list[Claim]:
        self._start_keeper()
        sent_at, settlements = monotonic(), list(self.unsent.values())
        try:
            claims = self._store.leasing.claim(requests, settlements, sweep=self._may_sweep())
        except StoreUnavailable:
            self.note_outage()
            raise
        self._mark_sent(settlements, sent_at)
        for claim in claims:
            self.held.update(claim.leases)
        return claims

    def start_claim(self, request: ClaimRequest) -> StartedClaim | None:
        """Must be followed by `finish_claim`. What it gets counts as untaken meanwhile."""
        sent_at, settlements, sweep = monotonic(), list(self.unsent.values()), self._may_sweep()
        for earlier, _ in list(self._started.values()):
            settlements = [one for one in settlements if one not in earlier.acks]
        if started := self._store.leasing.start_claim(request, settlements, sweep=sweep):
            self._started[started.token] = started, sent_at
            # They count as unsent until the answer is read, but need no second sending so soon.
            self._unsent_since = max(self._unsent_since, sent_at)
        return started

    def finish_claim(self, started: StartedClaim) -> Claim | None:
        """None if it failed, or the keeper has given its messages back."""
        if not (entry := self._started.pop(started.token, None)):
            return None
        if claim := self._store.leasing.finish_claim(started):
            self._mark_sent(started.acks, sent_at=entry[1])
            self.held.update(claim.leases)
        else:
            self.note_outage()
        return claim

    def record(self, lease: Lease, stage: Stage) -> bool:
        """Returns false if the message is no longer held, or Redis could not be told."""
        # Each of many messages in hand would wait for its own timeout.
        if lease not in self.held or monotonic() < self._failed_at + _RETRY_SECONDS:
            return False
        sent_at, settlements = monotonic(), list(self.unsent.values())
        try:
            is_held = self._store.leasing.record(lease, stage, settlements)
        except WatermarksError as error:
            logger.warning("Cannot record a start, so the message goes back: %s", error)
            self._failed_at = monotonic()
            return False
        self._mark_sent(settlements, sent_at)
        return is_held

    def take(self, lease: Lease) -> bool:
        return self.untaken.pop(lease, None) is not None and lease in self.held

    def give_back_untaken_at(self, asker: object, when: float) -> None:
        """Sets one channel's deadline. The earliest holds, since a task may have a channel too."""
        if when < math.inf:
            self._give_back_at[asker] = when
            self._unpark()
        else:
            self._give_back_at.pop(asker, None)

    def note_outage(self) -> None:
        """Stops sweeping for a lease: other holders may be cut off too, and must get to renew."""
        self._sweep_from = math.inf

    def _may_sweep(self) -> bool:
        if self._sweep_from == math.inf:
            self._sweep_from = monotonic() + self._store.settings.lease_seconds
        return monotonic() >= self._sweep_from

    def settle_soon(self, settlement: Settlement) -> None:
        if not self.unsent:
            self._unsent_since = monotonic()
        self.unsent[settlement.lease] = settlement
        self.held.discard(settlement.lease)
        if self._orphans:
            self._orphans.pop(settlement.lease, None)
        self._unpark()

    def _unpark(self) -> None:
        if self._parked:
            self._parked = False
            with suppress(RuntimeError):
                self._alarm.release()

    def flush(self, store: Store | None = None) -> None:
        sent_at = monotonic()
        if settlements := list(self.unsent.values()):
            (store or self._store).leasing.settle(settlements)
            self._mark_sent(settlements, sent_at)

    def try_to_flush(self) -> None:
        """What cannot be sent now, the keeper sends when Redis is back."""
        with suppress(WatermarksError):
            self.flush()

    def keep_while(self, lease: Lease, is_running: Callable[[], bool]) -> None:
        """Renews a lease that no channel has any more, and gives it back once its task has gone."""
        self._orphans[lease] = is_running

    def _mark_sent(self, settlements: list[Settlement], sent_at: float) -> None:
        for settlement in settlements:
            self.unsent.pop(settlement.lease, None)
        # Any that are left came later, and have waited no longer than that.
        self._unsent_since = max(self._unsent_since, sent_at)

    def _give_back_all(self) -> None:
        for lease in list(self.held):
            self.settle_soon(release(lease, "seen"))
        self.try_to_flush()

    def _start_keeper(self) -> None:
        if self._alarm is None:
            self._alarm = native_threads.new_lock()
            native_threads.start_thread(self._keep, self._alarm)

    def store_for_a_thread(self) -> Store:
        """A store with its own connections, whose timeouts are too short to use up a lease."""
        settings = self._store.settings
        arguments = dict(settings.endpoint.arguments)
        for timeout in ("socket_timeout", "socket_connect_timeout"):
            arguments[timeout] = min(arguments[timeout], max(self._renewal_period, 0.5))
        endpoint = dataclasses.replace(settings.endpoint, arguments=arguments)
        return Store(dataclasses.replace(settings, endpoint=endpoint), announce)

    def _keep(self, alarm: Any) -> None:
        store, failing = self.store_for_a_thread(), False
        renew_at = monotonic() + self._renewal_period
        while self._alarm is alarm:
            try:
                if (now := monotonic()) >= renew_at:
                    self._renew(store)
                    renew_at = now + self._renewal_period
                if now >= self._next_give_back():
                    self._give_back_untaken()
                if now >= self._unsent_since + _ACK_BACKSTOP:
                    self.flush(store)
                catch_up_at = store.leasing.catch_up()
                failing = False
            except Exception as error:
                if not failing:
                    logger.warning("Cannot renew or settle leases, and will keep trying: %s", error)
                failing = True
                self.note_outage()
                alarm.acquire(timeout=_RETRY_SECONDS)
                continue
            # Park before looking, so that an ack that comes in between rings the alarm.
            self._parked, wake_at = True, min(renew_at, catch_up_at, self._next_give_back())
            # A busy process would ring at once, and each waking takes the GIL from it.
            if self.unsent or monotonic() < self._unsent_since + _ACK_BACKSTOP:
                self._parked, wake_at = False, min(wake_at, self._unsent_since + _ACK_BACKSTOP)
            alarm.acquire(timeout=max(wake_at - monotonic(), 0))

    def _renew(self, store: Store) -> None:
        self._give_back_orphans()
        for lease in store.leasing.renew(list(self.held)):
            if lease in self.held:
                self.held.discard(lease)
                logger.warning(
                    "The lease on a message of queue %r has lapsed, or an earlier holder has "
                    "finished it, so it may run twice. A process was frozen, or cut off from "
                    "Redis, for longer than lease_seconds.",
                    lease.queue,
                )
        for inspect in list(self.inspectors.values()):
            inspect()

    def _next_give_back(self) -> float:
        return min(list(self._give_back_at.values()), default=math.inf)

    def _give_back_untaken(self) -> None:
        self._give_back_at.clear()
        for lease in list(self.untaken):
            if self.take(lease):
                self.settle_soon(release(lease, "unseen"))
        for started, _ in list(self._started.values()):
            # To wait for its answer here could cost the running task its lease.
            native_threads.start_thread(self._give_back_started, started)

    def _give_back_started(self, started: StartedClaim) -> None:
        if claim := self.finish_claim(started):
            for lease in claim.leases:
                self.settle_soon(release(lease, "unseen"))

    def _give_back_orphans(self) -> None:
        # One that is not running may be about to start, or its ack may be on its way. Look twice.
        doubted, self._doubted = self._doubted, set()
        for lease, is_running in list(self._orphans.items()):
            if lease not in self.held:
                self._orphans.pop(lease, None)
            elif is_running():
                continue
            elif lease in doubted:
                self.settle_soon(release(lease, "seen"))
            else:
                self._doubted.add(lease)
