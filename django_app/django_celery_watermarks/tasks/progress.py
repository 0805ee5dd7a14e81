"""How far a call has got, and the `TaskResult` that shows it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from datetime import timezone as zone
from traceback import format_exception
from typing import Any, NamedTuple, ParamSpec, TypeVar

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone

from django_celery_watermarks.tasks import aliases
from django_celery_watermarks.tasks.calls import Call, copy_of

P = ParamSpec("P")
R = TypeVar("R")

# A task may retry for ever, and each error has a traceback.
_MOST_ERRORS = 100

Error = tuple[str, str]
"""The path of an exception's class, and its traceback."""


def error_of(exception: BaseException, traceback: str | None = None) -> Error:
    kind = type(exception)
    text = traceback or "".join(format_exception(exception))
    return f"{kind.__module__}.{kind.__qualname__}", text


class Outcome(NamedTuple):
    """The result that Celery has stored for a task that ended."""

    at: float
    error: Error | None
    value: Any = None


@dataclass
class Progress:
    """Times are seconds since the epoch."""

    status: str = TaskResultStatus.READY
    worker_ids: list[str] = field(default_factory=list)
    errors: list[Error] = field(default_factory=list)
    started_at: float | None = None
    last_attempted_at: float | None = None
    finished_at: float | None = None
    value: Any = None
    failures_seen: list[float] = field(default_factory=list)
    """The times of the failed outcomes that `errors` has. Celery keeps one through a replay."""
    replay: float = 0
    """When the dead letter was buried whose replay last started, or 0."""

    def add_error(self, error: Error) -> None:
        self.errors = [*self.errors, error][-_MOST_ERRORS:]

    def end_with(self, outcome: Outcome | None) -> None:
        if outcome is None or (outcome.error and outcome.at in self.failures_seen):
            return
        self.finished_at, self.value = outcome.at, outcome.value
        self.status = TaskResultStatus.FAILED if outcome.error else TaskResultStatus.SUCCESSFUL
        if outcome.error:
            self.add_error(outcome.error)
            self.failures_seen = [*self.failures_seen, outcome.at][-_MOST_ERRORS:]

    def wait_again(self) -> None:
        self.status, self.finished_at, self.value = TaskResultStatus.READY, None, None


def task_result(
    declared: Task[P, R], task_id: str, call: Call, progress: Progress
) -> TaskResult[P, R]:
    # The sender's alias may be one that this process does not have.
    alias = call.backend if call.backend in (known := aliases.ours()) else known[0]
    changes = {"queue_name": call.queue_name, "priority": call.priority}
    result = TaskResult(
        task=copy_of(declared, backend=alias, run_after=_moment(call.run_after), **changes),
        id=task_id,
        status=TaskResultStatus(progress.status),
        enqueued_at=_moment(call.enqueued_at),
        started_at=_moment(progress.started_at),
        last_attempted_at=_moment(progress.last_attempted_at),
        finished_at=_moment(progress.finished_at),
        args=call.args,
        kwargs=call.kwargs,
        backend=alias,
        errors=[
            TaskError(exception_class_path=path, traceback=text) for path, text in progress.errors
        ],
        worker_ids=list(progress.worker_ids),
    )
    object.__setattr__(result, "_return_value", progress.value)
    return result


def _moment(seconds: float | None) -> datetime | None:
    """In the form of Django's `timezone.now()`, so that the two can be compared."""
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(seconds, zone.utc)
    return (
        moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())
    )
