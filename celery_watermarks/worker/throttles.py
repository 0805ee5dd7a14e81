"""Tells a worker's queues the numbers of its tasks' throttles, and reports throttles that clash."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress

from celery import Celery, Task

from celery_watermarks import apps
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.producer import flow_options
from celery_watermarks.producer.throttles import Throttle
from celery_watermarks.store import Store

logger = logging.getLogger("celery_watermarks")


class Declarer:
    def __init__(self, app: Celery, store: Store) -> None:
        self._store = store
        self._allowances = {throttle.name: throttle.allowance for _, throttle in _uses(app)}
        self._routed = _routed_queues(app)
        self._declared: set[tuple[str, str]] = set()

    def declare_to(self, queue: str) -> None:
        """Those whose tasks are routed to the queue, and those that it has from other senders."""
        if self._allowances:
            self._declare(queue, {name for name, queues in self._routed.items() if queue in queues})

    def note_arrival(self, queue: str, task: Task) -> None:
        """A call may name any queue, whose first message then brings its sender's numbers."""
        declared = flow_options.of_task(task)
        names = {throttle.name for throttle in declared.throttles} if declared else set()
        if any((queue, name) not in self._declared for name in names):
            self._declare(queue, names)

    def _declare(self, queue: str, expected: set[str]) -> None:
        # The next message of such a task tries again.
        with suppress(StoreUnavailable):
            started_at = self._store.catalog.started_at()
            self._store.throttles.declare(queue, self._allowances, expected, started_at)
            self._declared.update((queue, name) for name in expected)


def report_clashes(app: Celery) -> None:
    for name, queues in _routed_queues(app).items():
        if len(queues) > 1:
            logger.warning(
                "Throttle %r is used on the queues %s, and each of them gets its whole allowance. "
                "Route its tasks to one queue, or give each queue a throttle of its own.",
                *(name, ", ".join(map(repr, sorted(queues)))),
            )
    last = {throttle.name: (task, throttle) for task, throttle in _uses(app)}
    for task, throttle in _uses(app):
        winner, used = last[throttle.name]
        if throttle.allowance != used.allowance:
            logger.warning(
                "Tasks %r and %r give throttle %r different numbers, and those of the second hold "
                "for both. Define the Throttle once, and give it to each task.",
                *(task.name, winner.name, throttle.name),
            )


def _uses(app: Celery) -> Iterator[tuple[Task, Throttle]]:
    for _, task in sorted(app.tasks.items()):
        if declared := flow_options.of_task(task):
            yield from ((task, throttle) for throttle in declared.throttles)


def _routed_queues(app: Celery) -> dict[str, set[str]]:
    """For each throttle, where its tasks go unless a call says otherwise."""
    routed: dict[str, set[str]] = {}
    for task, throttle in _uses(app):
        # A user's router may need the arguments of a real call.
        with suppress(Exception):
            queue = apps.queue_for(app, task.name, (), {}, task._get_exec_options())
            routed.setdefault(throttle.name, set()).add(queue)
    return routed
