"""Back to a stock broker, at least once: a message is let go only after stock has it."""

from __future__ import annotations

import time
from collections.abc import Collection
from itertools import islice

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.facts import QueueStatus
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.migration.entries import entry_of
from celery_watermarks.migration.inward import Inward
from celery_watermarks.migration.report import Report
from celery_watermarks.store import leasing, revocations
from celery_watermarks.store.stock import handover
from celery_watermarks.store.stock.broker import Stock
from celery_watermarks.transport.consumer.message import undecodable

_AT_ONCE = 100
_POLL_SECONDS = 0.2
# A lease is swept a little after it has lapsed.
_SWEEP_SECONDS = 2.0


def _waiting(queue: QueueStatus) -> int:
    return queue.ready + queue.blocked + queue.scheduled


class Outward:
    def __init__(
        self, app: Celery, stock: Stock, report: Report, only: Collection[str] = ()
    ) -> None:
        self._app = app
        self._store = apps.link_of(app).store
        self._stock = stock
        self._report = report
        self._only = only
        self._revoked = 0

    def check(self) -> None:
        """Reach the stock broker before claiming anything for it."""
        self._stock.unfinished()

    def foresee(self) -> None:
        for queue in self._statuses():
            if not queue.paused and (waiting := _waiting(queue)):
                self._report.add(queue.name, waiting)

    def move(self) -> None:
        """Move what is waiting now. Producers that still write cannot keep this from ending."""
        for name in self._stock.unfinished():
            if not self._only or name in self._only:
                Inward(self._app, self._stock, Report()).move_queue(name, 0)
        # A revoked task that is scheduled must be claimed, to be dropped.
        revocations.bring_forward(self._store.session, self._store.catalog.queues())
        queues = [queue for queue in self._statuses() if queue.bytes and not queue.paused]
        self._report.expected = self._report.done + sum(map(_waiting, queues))
        for queue in queues:
            self._move_ready(queue.name, _waiting(queue) + queue.leased)
            self._move_scheduled(queue.name, queue.scheduled)
            # A scheduled retry may have held up the rest of its ordering key's line.
            self._move_ready(queue.name, queue.blocked)

    def outwait_leases(self) -> None:
        """A lease that outlasts this has a living holder."""
        deadline = time.monotonic() + self._store.settings.lease_seconds + _SWEEP_SECONDS
        while time.monotonic() < deadline and any(
            queue.leased and not queue.paused for queue in self._statuses()
        ):
            time.sleep(_POLL_SECONDS)
            self.move()

    def conclude(self, *, dry_run: bool) -> None:
        notes = self._report.notes
        for queue in self._statuses():
            waiting = _waiting(queue)
            if left := queue.leased + (0 if dry_run and not queue.paused else waiting):
                self._report.of(queue.name).left = left
                remedy = (
                    "It is paused: resume it, and run this again."
                    if queue.paused
                    else "Stop its watermarks:// producers and workers, and run this again."
                )
                notes.append(f"Queue {queue.name!r} keeps {left:,}. {remedy}")
            if queue.dead:
                notes.append(
                    f"Queue {queue.name!r} keeps its dead letters: {queue.dead:,}. To move them, "
                    "replay them and run this again."
                )
        if self._revoked:
            notes.append(f"Dropped, since they were revoked: {self._revoked:,}.")

    def _statuses(self) -> list[QueueStatus]:
        names = self._only or self._store.catalog.queues()
        queues = [name for name in names if not name.startswith(MAILBOX_PREFIX)]
        return self._store.queues.describe(queues, apps.limits_when_new(self._app))

    def _move_ready(self, queue: str, most: int) -> None:
        request = leasing.ClaimRequest(queue, _AT_ONCE, idle=leasing.EVEN_BLOCKED)
        while most > 0:
            (claim,) = self._store.leasing.claim([request])
            if claim.messages:
                self._hand_over(claim)
            elif claim.due_in != 0:
                return
            most -= len(claim.messages)

    def _hand_over(self, claim: leasing.Claim) -> None:
        entries, settlements, buried = [], [], 0
        for message in claim.messages:
            lease = leasing.Lease(claim.queue, message.id, claim.token)
            settlement = leasing.acknowledgement(lease)
            if message.revoked:
                # A stock worker would not know, and would run it.
                self._app.backend.mark_as_revoked(message.task_id, "revoked")
                self._revoked += 1
            else:
                try:
                    entries.append(entry_of(message.envelope, message.task_id))
                except ValueError as error:
                    settlement, buried = leasing.burial(lease, undecodable(error)), buried + 1
            settlements.append(settlement)
        try:
            self._stock.push(claim.queue, entries)
        except BaseException:
            self._store.leasing.settle(leasing.release(one.lease, "unseen") for one in settlements)
            raise
        self._store.leasing.settle(settlements)
        self._report.add(claim.queue, len(entries), buried)

    def _move_scheduled(self, queue: str, most: int) -> None:
        unreadable: set[str] = set()
        while most > 0:
            rest = (m for m in self._store.queues.scheduled(queue) if m.id not in unreadable)
            if not (page := list(islice(rest, _AT_ONCE))):
                return
            entries = {}
            for message in page:
                try:
                    entries[message.id] = entry_of(message.envelope, message.task_id)
                except ValueError:
                    unreadable.add(message.id)
            self._stock.push(queue, list(entries.values()))
            handover.unschedule(self._store, queue, list(entries))
            self._report.add(queue, len(entries))
            most -= len(page)
