"""The `Request` of a common message. It is Celery's, less the work whose result nobody reads."""

from __future__ import annotations

from typing import Any
from weakref import ref

from celery.exceptions import TaskRevokedError
from celery.worker import state

from celery_watermarks.worker.request import BuryingRequest


def _ignore(request: Any, value: Any) -> None:
    """Celery's constructor assigns what `LeanRequest` looks up when it is asked."""


class LeanRequest(BuryingRequest):
    """`LeanStrategy` makes a subclass for each task, which sets the attributes below.

    Celery decodes a body twice, so that a task cannot change the arguments that `inspect` and the
    errbacks see. Here the task gets the first copy, and a second is made only if one is asked for.
    """

    pool_runs: Any
    """Celery's function that traces a task."""
    usual_limits: tuple[float | None, float | None]
    """The task's hard and soft time limits."""
    keeps_its_payload = False
    """The task must decode the body for itself."""

    _args = property(lambda self: self._message.payload[0], _ignore)
    _kwargs = property(lambda self: self._message.payload[1], _ignore)
    _payload = property(lambda self: self._message.payload)

    def execute_using_pool(self, pool: Any, **_: Any) -> Any:
        may_be_revoked = self.id in state.revoked or state.revoked_stamps or self._expires
        if (may_be_revoked or self._already_revoked) and self.revoked():
            raise TaskRevokedError(self.id)
        if self.keeps_its_payload:
            content = self._body, self._content_type, self._content_encoding
        else:
            # Without a content type, the tracer takes a body as decoded.
            content = self._message.take_payload(), None, None
        (hard, soft), (usual_hard, usual_soft) = self.time_limits, self.usual_limits
        job = pool.apply_async(
            self.pool_runs,
            args=(self._type, self.id, self._request_dict, *content),
            correlation_id=self.id,
            timeout=hard or usual_hard,
            soft_timeout=soft or usual_soft,
            accept_callback=self.on_accepted,
            callback=self.on_success,
            error_callback=self.on_failure,
            timeout_callback=self.on_timeout,
        )
        if job is not None:
            self._apply_result = ref(job)
        return job

    def send_event(self, type: str, **fields: Any) -> None:
        if sends_task_events(self._eventer):
            super().send_event(type, **fields)


def sends_task_events(dispatcher: Any) -> bool:
    """A worker's dispatcher is on for its heartbeats, and drops the events of other groups."""
    if not (dispatcher and dispatcher.enabled):
        return False
    return not dispatcher.groups or "task" in dispatcher.groups
