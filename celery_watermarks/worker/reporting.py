"""The thread that tells each queue of a worker's runs, and which of its leases have started.

None of it is on a task's path, and a report that cannot be sent is dropped.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from time import monotonic, time
from typing import Any

from celery.worker import state

from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.store.facts import history, reports
from celery_watermarks.store.facts.reports import Report, Runs
from celery_watermarks.store.leasing import Lease
from celery_watermarks.transport import native_threads
from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.worker import runs

logger = logging.getLogger("celery_watermarks")

# A report that says nothing new is repeated this often, or its worker would be forgotten.
_REPEAT_SECONDS = 60.0
_FORGETTING_SECONDS = 3600.0
_FIRST_FORGETTING_SECONDS = 300.0


class Reporter:
    """A native thread, since a task may keep the event loop or the greenlets waiting."""

    def __init__(self, worker: str, channel: Any) -> None:
        self.ended = runs.new_notes()
        self._worker = worker
        self._channel = channel
        self._keeper = channel.link.keeper
        self._store = self._keeper.store_for_a_thread()
        self._reported: dict[Lease, bool] = {}
        """The leases of the last report, and whether each had started."""
        self._repeat_at = 0.0
        self._period = reports.PERIOD_SECONDS
        self._is_stopped = False
        self._alarm = native_threads.new_lock()
        self._alarm.acquire()
        native_threads.start_thread(self._work)

    def stop(self) -> None:
        """It goes on until the tasks that outlive the channel have ended."""
        if not self._is_stopped:
            self._is_stopped = True
            self._alarm.release()

    def _work(self) -> None:
        forget_at, is_last = monotonic() + _FIRST_FORGETTING_SECONDS, False
        while not is_last:
            self._alarm.acquire(timeout=self._period)
            running = _running()
            is_last = self._is_stopped and all(m.channel is not self._channel for m, _ in running)
            try:
                self._report({message.lease: since for message, since in running if message.lease})
                if monotonic() >= forget_at:
                    forget_at = monotonic() + _FORGETTING_SECONDS
                    if self._store.session.take_turn("facts", 0.9 * _FORGETTING_SECONDS):
                        history.forget_old(self._store.session, self._store.catalog.queues())
            except Exception as error:
                # The consumer reports an outage.
                level = logging.DEBUG if isinstance(error, StoreUnavailable) else logging.WARNING
                logger.log(level, "Could not report this worker's waits and run times: %s", error)

    def _report(self, started_at: dict[Lease, float]) -> None:
        by_queue = self._take_ended()
        held, now = {lease: lease in started_at for lease in list(self._keeper.held)}, time()
        if not by_queue and held == self._reported and monotonic() < self._repeat_at:
            return
        for lease, has_started in held.items():
            report = by_queue[lease.queue]
            if has_started:
                report.started[lease.id] = now - started_at[lease]
        period, self._period = self._period, reports.period_after(len(by_queue))
        self._repeat_at = 0
        reports.send(self._store.session, self._worker, by_queue, period)
        self._reported, self._repeat_at = held, monotonic() + _REPEAT_SECONDS

    def _take_ended(self) -> defaultdict[str, Report]:
        by_task: defaultdict[tuple[str, str], Runs] = defaultdict(Runs)
        for _ in range(len(self.ended)):
            queue, task, outcome, wait, run_time = self.ended.popleft()
            of_task = by_task[queue, task]
            of_task.outcomes.append(outcome)
            of_task.waits.append(wait)
            of_task.run_times.append(run_time)
        by_queue: defaultdict[str, Report] = defaultdict(Report)
        for (queue, task), of_task in by_task.items():
            by_queue[queue].ended[task] = of_task
        return by_queue


def _running() -> list[tuple[Message, float]]:
    """The messages of the running tasks, and when each started."""
    while True:
        try:
            requests = list(state.active_requests)
        except RuntimeError:
            continue  # Another thread has changed the set.
        ours = [one for one in requests if isinstance(getattr(one, "message", None), Message)]
        return [(request.message, request.time_start or time()) for request in ours]
