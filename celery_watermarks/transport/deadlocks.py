"""Finds out that tasks which wait for room hold every slot that could make that room.

A worker is *stalled* when waiters hold all of its slots. A queue is *stuck* when only stalled
workers consume it, or when they have claimed all that it holds. There is a deadlock when a waiter's
queue is stuck, and so is every queue that those workers' tasks wait for, and so on. One waiter then
gives up, which frees a slot for the others.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from celery_watermarks.errors import QueueSaturated, WatermarksError
from celery_watermarks.facts import QueueStatus
from celery_watermarks.limits import Limits
from celery_watermarks.store import Store
from celery_watermarks.store.waiters import Waiter, Waiters
from celery_watermarks.transport import slots

logger = logging.getLogger("celery_watermarks")

UNWATCHED_SECONDS = 1.0
"""Most waits are shorter than this, and write nothing."""
RENEW_SECONDS = 0.5
"""The longest pause between the tries of a wait that is watched."""
_SHARED_READING_SECONDS = 0.25
_LASTS_AT_LEAST_SECONDS = 1.0


class _Deadlock(NamedTuple):
    victim: Waiter
    renewals: Mapping[object, int]
    """Each record that shows it, with when that was last renewed."""
    has_absent_holder: bool
    """Whether a worker that is not connected holds some of the messages, as after a failover."""

    def has_lasted_since(self, earlier: _Deadlock) -> bool:
        """Records are read one by one, and may be stale. If each was renewed since, none was."""
        return self.renewals.keys() == earlier.renewals.keys() and all(
            renewed > earlier.renewals[record] for record, renewed in self.renewals.items()
        )


class DeadlockWatch:
    """Watches one wait of a task."""

    def __init__(self, store: Store, slot: slots.Slot) -> None:
        self._store = store
        self._records = Waiters(store.session)
        self._slot = slot
        self._starts_at = time.monotonic() + UNWATCHED_SECONDS
        self._waiter: Waiter | None = None
        self._suspected: tuple[_Deadlock, float] | None = None

    @classmethod
    def for_this_slot(cls, store: Store) -> DeadlockWatch | None:
        slot = slots.held()
        return cls(store, slot) if slot else None

    def must_give_up(self, refusal: QueueSaturated) -> bool:
        """To be called after each refusal."""
        # No worker makes room among the dead letters.
        if time.monotonic() >= self._starts_at and refusal.reason != "dead":
            with _best_effort():
                return self._is_victim(self._renew(refusal.queue))
        return False

    def end(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter:
            with _best_effort():
                self._records.remove(waiter)

    def _renew(self, queue: str) -> Waiter:
        if self._waiter and self._waiter.queue != queue:
            self.end()
        waiter = self._waiter = self._waiter or Waiter(int(time.time() * 1000), *self._slot, queue)
        tell = slots.in_process.get(waiter.worker)
        count = self._records.renew(waiter, tell_worker=tell is None)
        if tell:
            tell(count)
        return waiter

    def _is_victim(self, waiter: Waiter) -> bool:
        # A pool of greenlets may have thousands of waiters, so they share a reading.
        found = self._store.session.recently(
            ("deadlock", waiter.queue),
            0 if self._suspected else _SHARED_READING_SECONDS,
            lambda: _find(self._store, waiter.queue),
        )
        if not found or found.victim != waiter:
            self._suspected = None
            return False
        if not self._suspected or self._suspected[0].renewals.keys() != found.renewals.keys():
            self._suspected = found, time.monotonic()
        earlier, seen_at = self._suspected
        # An absent worker gets as long to come back as it would before it was taken for dead.
        grace = self._store.settings.lease_seconds if found.has_absent_holder else 0
        has_waited = time.monotonic() >= seen_at + _LASTS_AT_LEAST_SECONDS + grace
        return has_waited and found.has_lasted_since(earlier)


@contextmanager
def _best_effort() -> Iterator[None]:
    """On a Cluster the records may be on a shard that is away, which must not fail the send."""
    try:
        yield
    except WatermarksError as error:
        logger.debug("Could not look for a deadlock: %s", error)


def _find(store: Store, first_queue: str) -> _Deadlock | None:
    records = Waiters(store.session)
    workers_of: dict[str, set[str]] = {}
    waiters_of: dict[str, list[Waiter]] = {}
    renewals: dict[object, int] = {}
    unread, has_absent_holder = {first_queue}, False
    while unread:
        stalls = records.stalls(queue := unread.pop())
        leases = sum(stall.leases for stall in stalls.values())
        if not records.has_other_consumers(queue, list(stalls)):
            has_absent_holder |= bool(stalls) and _status(store, queue).leased > leases
        elif not leases or _status(store, queue).depth > leases:
            # Another consumer has something to claim.
            return None
        workers_of[queue] = set(stalls)
        fresh = [worker for worker in stalls if worker not in waiters_of]
        for waiter, renewed_ms in records.of_workers(fresh).items():
            waiters_of.setdefault(waiter.worker, []).append(waiter)
            renewals[waiter] = renewed_ms
            unread |= {waiter.queue} - workers_of.keys()
        for worker, stall in stalls.items():
            if len({waiter.slot for waiter in waiters_of.get(worker, ())}) < stall.slots:
                return None
            renewals[queue, worker] = stall.renewed_ms
    victim = _choose_victim(workers_of, waiters_of)
    return _Deadlock(victim, renewals, has_absent_holder) if victim else None


def _status(store: Store, queue: str) -> QueueStatus:
    return store.queues.describe([queue], lambda _: Limits())[0]


def _choose_victim(
    workers_of: Mapping[str, set[str]], waiters_of: Mapping[str, list[Waiter]]
) -> Waiter | None:
    """The newest waiter of the smallest cycle. Every waiter works out the same one.

    A waiter that is in no cycle is spared, since freeing its slot would make no room.
    """
    awaited = {worker: {one.queue for one in own} for worker, own in waiters_of.items()}

    def needed_by(queue: str) -> set[str]:
        """The workers that room in this queue depends on."""
        queues, workers = [queue], set[str]()
        for each in queues:
            for worker in workers_of[each] - workers:
                workers.add(worker)
                queues += awaited[worker].difference(queues)
        return workers

    needed = {queue: needed_by(queue) for queue in workers_of}
    in_cycles = [w for own in waiters_of.values() for w in own if w.worker in needed[w.queue]]
    return max(in_cycles, key=lambda waiter: (-len(needed[waiter.queue]), waiter), default=None)
