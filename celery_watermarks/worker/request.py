"""Our subclass of Celery's `Request`, which buries a task that has died.

Celery acknowledges a failed or expired task like any other, so the message would be deleted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from celery.worker import state
from celery.worker.request import Request

from celery_watermarks.records import Death
from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.transport.consumer.qos import Detached, QoS
from celery_watermarks.worker import archiving, failures, runs
from celery_watermarks.worker.failures import Failure

_being_handled: ContextVar[Failure | None] = ContextVar("failure", default=None)


def on_task_failure(**_: Any) -> None:
    """Receives `task_failure`, which is the only sign that Celery has announced a failure."""
    if failure := _being_handled.get():
        failure.is_announced = True


class BuryingRequest(Request):  # type: ignore[misc]
    detached: Detached | None = None
    """The lease of a task with an early ack, which is kept until the task ends."""
    killed_by_pool = False
    """A pool of greenlets has killed the task, and will report a success."""
    _was_requeued = False
    _was_archived = False
    _unsettled_failure: Failure | None = None
    """A failure that the app's own `Request` has yet to acknowledge or reject."""

    # What Celery calls.

    def on_failure(self, exc_info: Any, *args: Any, **kwargs: Any) -> Any:
        failure = failures.of_error(exc_info, self.task, is_leased=bool(self._qos))
        try:
            with self._handling(failure) if failure else nullcontext():
                return super().on_failure(exc_info, *args, **kwargs)
        finally:
            runs.note_error(self, exc_info, failure, was_requeued=self._was_requeued)

    def on_timeout(self, soft: bool, timeout: float) -> Any:
        if not soft:
            runs.note(self, "failed")
        with nullcontext() if soft else self._handling(failures.of_timeout(timeout)):
            return super().on_timeout(soft, timeout)

    def _announce_revoked(self, reason: str, terminated: bool, signum: Any, expired: bool) -> Any:
        if expired:
            # Celery remembers an expired task as revoked, and would discard its replay.
            state.revoked.discard(self.id)
        with self._handling(failures.of_expiry(self.expires)) if expired else nullcontext():
            return super()._announce_revoked(reason, terminated, signum, expired)

    def acknowledge(self) -> None:
        if self.killed_by_pool and self.was_interrupted():
            self.reject(requeue=True)
            return
        if self._unsettled_failure:
            self._end_with(self._unsettled_failure)
        super().acknowledge()

    def reject(self, requeue: bool = False) -> None:
        if requeue and not self.acknowledged:
            self._was_requeued = True
        elif self._unsettled_failure:
            self._end_with(self._unsettled_failure)
        super().reject(requeue=requeue)

    # What the rest of the worker calls.

    def was_interrupted(self) -> bool:
        """Whether the pool killed the task for any reason but a revoke."""
        return self.killed_by_pool and not self._already_revoked and self.id not in state.revoked

    def detach(self, is_running: Callable[[], bool]) -> Detached | None:
        """Keeps the lease beyond Celery's early ack. None if the message has gone back."""
        qos: QoS = self.message.channel.qos
        self.detached = qos.detach(self.message, is_running)
        return self.detached

    def bury(self, death: Death, *, notify_waiters: bool = True) -> None:
        """Makes the message a dead letter, unless its task has opted out of those."""
        if not getattr(self.task, "dead_letter", True):
            self._complete()
        elif self.detached:
            self.detached.bury(death, notify_waiters=notify_waiters)
        elif qos := self._qos:
            qos.bury(self.message.delivery_tag, death, notify_waiters=notify_waiters)
        elif not self._was_archived:
            self._was_archived = True
            archiving.record(self, death)

    @property
    def _qos(self) -> QoS | None:
        """None on another broker."""
        return self.message.channel.qos if isinstance(self.message, Message) else None

    def _complete(self) -> None:
        if self.detached:
            self.detached.complete()
        elif qos := self._qos:
            qos.complete(self.message.delivery_tag)

    @contextmanager
    def _handling(self, failure: Failure) -> Iterator[None]:
        """Lets Celery handle a failure, and then ends the message as that has turned out.

        Celery acks before it has shown whether the task is dead, so the channel ignores that ack.
        """
        qos, token = self._qos, _being_handled.set(failure)
        is_dead = True
        with qos.ignoring_acks(self.message.delivery_tag) if qos else nullcontext():
            try:
                yield
                # Celery 5.7 may retry a lost task, or find that it had succeeded.
                is_dead = failure.is_announced or not failure.lost_its_process
            except Exception as error:
                # Celery will not settle it now. It ends the worker on purpose for a `MemoryError`.
                if qos and not self.acknowledged:
                    failure.is_announced &= isinstance(error, MemoryError)
                    self.acknowledge()
                raise
            finally:
                _being_handled.reset(token)
                self._after_handling(failure if is_dead else None)

    def _after_handling(self, failure: Failure | None) -> None:
        if self._was_requeued:
            return
        if failure and (self.acknowledged or self.detached or not self._qos):
            self._end_with(failure)
        elif failure:
            self._unsettled_failure = failure
        elif self.acknowledged and not self.detached:
            self._complete()

    def _end_with(self, failure: Failure) -> None:
        self._unsettled_failure = None
        if self._was_requeued:
            return
        if failure.is_expected:
            self._complete()
        else:
            self.bury(failure.death, notify_waiters=not failure.is_announced)
