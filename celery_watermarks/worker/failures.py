"""Describes the ways in which a task can die, as its dead letter will show them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from celery import Task
from celery.exceptions import Ignore, Reject, Retry, Terminated, WorkerLostError

from celery_watermarks.records import Death


class Escaped(Exception):
    """An error from outside the task's body. Its arguments are that error's name and text."""


@dataclass
class Failure:
    death: Death
    is_announced: bool
    """Celery has stored the result, and called the errbacks and the chord."""
    is_expected: bool = False
    """The task lists the error in its `throws`, so it leaves no dead letter."""
    lost_its_process: bool = False


def error_in(exc_info: Any) -> Any:
    error = exc_info.exception
    return error.exc if type(error).__name__ == "ExceptionWithTraceback" else error


def of_error(exc_info: Any, task: Task, *, is_leased: bool) -> Failure | None:
    """None for an error that is no death: the task is retried, ignored or terminated."""
    error = error_in(exc_info)
    if isinstance(error, Ignore | Retry | Terminated):
        return None
    is_reject = isinstance(error, Reject)
    was_lost = isinstance(error, WorkerLostError | SystemExit | KeyboardInterrupt)
    name = getattr(error, "exc_cls_name", type(error).__name__)
    detail = _text_of(error.reason if is_reject else error)
    if escaped := isinstance(error, Escaped):
        name, detail = error.args
    reason = "rejected" if is_reject else "failed"
    if was_lost and is_leased and not task.acks_late:
        reason = "interrupted"
    return Failure(
        Death(reason, detail, name, str(exc_info.traceback or "")),
        is_announced=not (is_reject or was_lost or escaped),
        is_expected=isinstance(error, task.throws or ()),
        lost_its_process=was_lost,
    )


def of_timeout(seconds: float) -> Failure:
    death = Death("failed", f"It passed its time limit of {seconds} s.", "TimeLimitExceeded")
    return Failure(death, is_announced=True)


def of_expiry(expires: datetime) -> Failure:
    death = Death("expired", f"It expired at {expires.isoformat()} before it could start.")
    return Failure(death, is_announced=False)


def _text_of(error: object) -> str:
    try:
        return "" if error is None else str(error)
    except Exception:
        return "Its text cannot be shown."
