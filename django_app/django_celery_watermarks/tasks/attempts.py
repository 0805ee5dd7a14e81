"""One run of a call: records it, and sends Django's signals."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from celery import Task as CeleryTask
from django.dispatch import Signal
from django.tasks import TaskResult, TaskResultStatus, signals

from celery_watermarks.dead_letters.reviving import earlier_deaths
from django_celery_watermarks.tasks import records
from django_celery_watermarks.tasks.calls import Call
from django_celery_watermarks.tasks.progress import Outcome, Progress, error_of, task_result

_UNKNOWN_WORKER = "unknown"


class Attempt:
    def __init__(self, task: CeleryTask, task_id: str, call: Call) -> None:
        self._declared = task.declared
        self._id = task_id
        self._call = call
        self._progress = Progress()
        self._has_added_error = False
        self._records = records.of(task, task_id)

    @classmethod
    def recorded(cls, task: CeleryTask, task_id: str) -> Attempt | None:
        """The attempt that another process has started."""
        with records.best_effort(task_id):
            if (kept := records.of(task, task_id)) and (started := kept.started()):
                return cls(task, task_id, started[0])
        return None

    def result(self) -> TaskResult[..., Any]:
        return task_result(self._declared, self._id, self._call, self._progress)

    def start(self, request: Any) -> None:
        deaths = earlier_deaths(request.headers or {})
        if not self._read_earlier_runs(is_replay=bool(deaths)):
            self._progress.worker_ids = [_UNKNOWN_WORKER] * _runs_shown_by(request, deaths)
        progress, now = self._progress, time.time()
        progress.wait_again()
        progress.status = TaskResultStatus.RUNNING
        progress.worker_ids.append(str(request.hostname))
        progress.started_at, progress.last_attempted_at = progress.started_at or now, now
        if deaths and isinstance(buried_at := deaths[-1].get("buried_at"), int | float):
            progress.replay = buried_at
        if self._records:
            with records.best_effort(self._id):
                self._records.write_started(self._call, progress)
        self._announce(signals.task_started)

    def succeed(self, value: Any) -> None:
        """Celery's own result says so, and nothing more needs recording."""
        self._progress.end_with(Outcome(time.time(), None, value))
        self._announce(signals.task_finished)

    def end_without_result(self) -> None:
        """The function has raised `Ignore`, after which Celery stores nothing."""
        self._record(lambda progress: progress.end_with(Outcome(time.time(), None)))
        self._announce(signals.task_finished)

    def fail(self, exception: BaseException) -> None:
        """Celery has stored the failure by now."""
        error, at = error_of(exception), time.time()
        if self._records:
            with records.best_effort(self._id):
                at = stored.at if (stored := self._records.outcome()) else at

        def change(progress: Progress) -> None:
            # The retry that was recorded has been turned down, so its error is this one.
            if self._has_added_error and progress.errors:
                progress.errors.pop()
            progress.end_with(Outcome(at, error))

        self._record(change)
        self._announce(signals.task_finished)

    def wait_again(self, exception: BaseException | None = None) -> None:
        """The task is about to be retried or has been postponed."""
        error = error_of(exception) if exception else None
        self._has_added_error = bool(error)
        number = len(self._progress.worker_ids)

        def change(progress: Progress) -> None:
            if error:
                progress.add_error(error)
            # Another worker may have started the next attempt already.
            if len(progress.worker_ids) == number:
                progress.wait_again()

        self._record(change)

    def _read_earlier_runs(self, *, is_replay: bool) -> bool:
        if self._records:
            with records.best_effort(self._id):
                started = self._records.started()
                self._progress = started[1] if started else self._progress
                # A burial fails the result from outside any attempt, so it is not recorded yet.
                if started or is_replay:
                    self._progress.end_with(self._records.outcome())
                return bool(started)
        return False

    def _record(self, change: Callable[[Progress], None]) -> None:
        """Changes the newest record, which may have a later attempt than this one."""
        if self._records:
            with records.best_effort(self._id):
                started = self._records.started()
                if started and len(started[1].worker_ids) >= len(self._progress.worker_ids):
                    self._progress = started[1]
        change(self._progress)
        if self._records:
            with records.best_effort(self._id):
                self._records.write_started(self._call, self._progress)

    def _announce(self, signal: Signal) -> None:
        """A receiver's error is logged, and changes nothing of the task."""
        result = self.result()
        signal.send_robust(type(result.task.get_backend()), task_result=result)


def _runs_shown_by(request: Any, deaths: list[dict[str, Any]]) -> int:
    """For a task without a record: how many times it has run at least, as its message shows."""
    delivery: Mapping[str, Any] = request.delivery_info or {}
    failures = sum(death.get("reason") == "failed" for death in deaths)
    return int(request.retries or 0) + failures + bool(delivery.get("redelivered"))
