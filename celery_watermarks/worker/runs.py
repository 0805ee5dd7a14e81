"""Notes how each run has ended, in the worker's memory. `reporting.py` sends the notes to Redis."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from time import time
from typing import Any

from celery.exceptions import Ignore, Retry, TimeLimitExceeded

from celery_watermarks.store.facts.reports import Outcome
from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.worker.failures import Failure, error_in

# Far more than end between two reports. It bounds the memory if the reporter hangs.
_MOST_KEPT = 200_000


def new_notes() -> deque[tuple[str, str, Outcome, float, float]]:
    """Each is a queue, a task, an outcome, a wait and a run time. Any thread may add one."""
    return deque(maxlen=_MOST_KEPT)


def on_return(request: Any, callback: Callable[..., Any], outcome: Any, **kwargs: Any) -> Any:
    """Stands before `Request.on_success`, which Celery's subclass does not pass on to ours."""
    if type(outcome) is tuple and not outcome[0]:
        note(request, "succeeded", outcome[2])
    return callback(outcome, **kwargs)


def note_error(request: Any, exc_info: Any, failure: Failure | None, *, was_requeued: bool) -> None:
    """An error that the task expects, or with which it replaces itself, is a success."""
    if isinstance(error := error_in(exc_info), TimeLimitExceeded):
        return  # `Request.on_timeout` has noted it.
    if was_requeued or isinstance(error, Retry):
        note(request, "retried")
    elif failure:
        note(request, "succeeded" if failure.is_expected else "failed")
    elif isinstance(error, Ignore):
        note(request, "succeeded")


def note(request: Any, outcome: Outcome, run_time: float | None = None) -> None:
    message = request.message
    if not (isinstance(message, Message) and message.lease):
        return
    if (notes := message.channel.application.ended) is not None:
        now = time()
        started_at = request.time_start or now
        run_time = now - started_at if run_time is None else run_time
        wait = started_at - message.ready_at
        notes.append((message.lease.queue, request.task.name, outcome, wait, run_time))
