"""From a stock broker.

A batch leaves its lists for a journal on the same Redis in one step, is stored at most once, and
only then leaves the journal. Whoever comes next finds it there, and finishes the job.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Iterator

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.migration.entries import arrival_of
from celery_watermarks.migration.report import Report
from celery_watermarks.store.stock.broker import BATCH_ENTRIES, Stock, Survey
from celery_watermarks.store.stock.handover import Adoption
from celery_watermarks.store.stock.unacked import Unacked, UnackedMessages
from celery_watermarks.transport import naming

_SURVEY_SECONDS = 2.0
_SURVEYS_SHARE_OF_TIME = 0.05


class Inward:
    def __init__(
        self,
        app: Celery,
        stock: Stock,
        report: Report,
        only: Collection[str] = (),
        *,
        include_unacked: bool = False,
        force: bool = False,
    ) -> None:
        self._app = app
        self._store = apps.link_of(app).store
        self._stock = stock
        self._report = report
        self._only = only
        self._include_unacked = include_unacked
        self._force = force
        self._survey = Survey()
        self._known: set[str] = set()
        self._next_survey = 0.0

    def check(self) -> None:
        """For a single pass. One that follows waits for the workers instead."""
        if self._include_unacked and self._workers_may_hold_messages():
            raise ConfigurationError(
                "Stock workers are still connected, so their unacknowledged messages would run "
                "twice. Stop them first. If those clients are another program's, add --force."
            )

    def foresee(self) -> None:
        self._look_around()
        counts = Counter(self._waiting())
        if self._include_unacked:
            counts += self._count_unacked()
        for queue, count in counts.items():
            self._report.add(queue, count)

    def move(self) -> None:
        """Move what is waiting now. Producers that still write cannot keep this from ending."""
        if time.monotonic() >= self._next_survey:
            started = time.monotonic()
            self._look_around()
            if self._include_unacked and not self._workers_may_hold_messages():
                unacked = UnackedMessages(self._stock)
                for page in self._chosen(unacked):
                    unacked.restore(page)
            spent = time.monotonic() - started
            self._next_survey = started + max(_SURVEY_SECONDS, spent / _SURVEYS_SHARE_OF_TIME)
        waiting = self._waiting()
        self._report.expected = self._report.done + sum(waiting.values())
        for queue, count in waiting.items():
            self.move_queue(queue, count)

    def move_queue(self, queue: str, count: int) -> None:
        """Finish the queue's batch if it has one, and go on until `count` entries have left."""
        same_redis = self._stock.server.endpoint.label == self._store.settings.endpoint.label
        adoption, stored = Adoption(self._store, queue, frees_memory=same_redis), ""
        while batch := self._stock.take(queue, self._known, stored, BATCH_ENTRIES * (count > 0)):
            entries = enumerate(batch.entries)
            arrivals = [arrival_of(entry, queue, f"{batch.name}{n:x}") for n, entry in entries]
            outcome = adoption.adopt(batch, arrivals)
            if outcome != "behind":
                stored, count = batch.name, count - len(arrivals)
            if outcome == "stored":
                buried = sum(1 for arrival in arrivals if arrival.death)
                self._report.add(queue, len(arrivals) - buried, buried)

    def conclude(self, *, dry_run: bool) -> None:
        notes = self._report.notes
        unacked = Counter() if dry_run and self._include_unacked else self._count_unacked()
        waiting = Counter({} if dry_run else self._waiting())
        for queue, count in (unacked + waiting).items():
            self._report.of(queue).left = count
        if unacked:
            notes.append(
                f"Unacknowledged, and left with the stock workers: {unacked.total():,}. When those "
                "have stopped, run this again with --include-unacked."
            )
        if waiting:
            notes.append(
                f"Arrived meanwhile: {waiting.total():,}. Use --follow while old producers write."
            )
        if prefixes := ", ".join(map(repr, sorted(self._survey.other_prefixes))):
            notes.append(
                f"That database also has stock queues under another global_keyprefix: {prefixes}. "
                "To move those, add ?global_keyprefix=... to the URL."
            )

    def _look_around(self) -> None:
        self._survey = self._stock.survey()
        self._known = {
            *self._survey.queues,
            *self._stock.unfinished(),
            *self._store.catalog.queues(),
            *apps.configured_queues(self._app),
            *self._only,
            self._app.conf.task_default_queue,
        }

    def _is_chosen(self, queue: str) -> bool:
        if self._only:
            return queue in self._only
        is_celerys = naming.transient_seconds(queue)
        return bool(queue) and not is_celerys and not queue.startswith(MAILBOX_PREFIX)

    def _waiting(self) -> dict[str, int]:
        queues = sorted(filter(self._is_chosen, self._known))
        return {q: count for q, count in self._stock.waiting(queues, self._known).items() if count}

    def _workers_may_hold_messages(self) -> bool:
        return not self._force and self._stock.has_workers(self._app.conf.control_exchange)

    def _chosen(self, unacked: UnackedMessages) -> Iterator[list[Unacked]]:
        """One that has no queue goes to the default queue, to be buried there."""
        default = [self._app.conf.task_default_queue]
        for page in unacked.newest_first():
            routed = [one._replace(queues=one.queues or default) for one in page]
            self._known.update(queue for one in routed for queue in one.queues)
            yield [one for one in routed if any(map(self._is_chosen, one.queues))]

    def _count_unacked(self) -> Counter[str]:
        pages = self._chosen(UnackedMessages(self._stock))
        queues = (queue for page in pages for one in page for queue in one.queues)
        return Counter(filter(self._is_chosen, queues))
