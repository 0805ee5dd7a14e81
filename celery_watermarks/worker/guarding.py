"""Buries a message that causes an error in a worker's main process, so that the worker lives."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery.worker import state

from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.records import Death
from celery_watermarks.transport.consumer.message import Message, undecodable
from celery_watermarks.worker import pools
from celery_watermarks.worker.request import BuryingRequest
from celery_watermarks.worker.subclassing import adopt

logger = logging.getLogger("celery_watermarks")

# What Celery lets escape when a task's headers or body have the wrong shape.
_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


def death_by(error: Exception) -> Death:
    if isinstance(error, _MALFORMED):
        return undecodable(error)
    return Death("failed", f"The worker could not start it: {error}", type(error).__name__)


def is_the_workers(error: Exception) -> bool:
    """Whether an error says nothing about the message in hand.

    A cold shutdown may run in a signal handler, and what it raises then lands in whatever was
    running. On gevent, that of a second Ctrl-C always raises, on Celery 5.6 before it has noted
    that the worker is ending.
    """
    is_gevents = type(error).__module__ == "gevent.exceptions"
    return isinstance(error, StoreUnavailable) or is_gevents or state.should_terminate is not None


def bury(message: Message, error: Exception) -> None:
    """Logs the error that is being handled, and buries the message that caused it."""
    logger.exception("Burying task %r, which the worker cannot start.", message.headers.get("id"))
    message.channel.qos.bury(message.delivery_tag, death_by(error))


class Guard:
    """Wraps the worker's method that hands a request to the pool, and on solo runs it.

    That may happen long after the message came, when the receiver's own guard has returned.
    """

    def __init__(self, worker: Any, process_task: Callable[[Any], None]) -> None:
        self._worker = worker
        self._process_task = process_task
        self._waiting: deque[Any] | None = None

    def __call__(self, request: Any) -> None:
        if not isinstance(request, BuryingRequest):
            # A task's own `Strategy` has built it from a class other than the task's `Request`.
            adopt(request, BuryingRequest)
        if pools.kind_of(self._worker.pool) != "prefork":
            self._process(request)
        elif self._waiting is not None:
            self._waiting.append(request)
        else:
            self._process_in_turn(request)

    def _process_in_turn(self, first: Any) -> None:
        """Processes this request, and in a loop those that come while it does.

        On prefork a task that does not start frees its slot, which calls the guard for the next
        one. Hundreds of those in a row would overflow the stack.
        """
        waiting = self._waiting = deque([first])
        try:
            while waiting:
                self._process(waiting.popleft())
        finally:
            self._waiting = None

    def _process(self, request: Any) -> None:
        try:
            self._process_task(request)
        except Exception as error:
            # Celery ends the worker on purpose after a task's `MemoryError`.
            stops_it = request.time_start and isinstance(error, MemoryError)
            if stops_it or is_the_workers(error) or not isinstance(request.message, Message):
                raise
            if request.acknowledged:
                logger.exception("Task %r ended, and then caused an error.", request.id)
            else:
                bury(request.message, error)
            state.task_ready(request)
            pools.discard_unsent_job(self._worker.pool, request.id)
            with suppress(AttributeError):
                self._worker._quick_release()
