"""A dead letter as an operator reads it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from celery import Celery

from celery_watermarks.dead_letters.reviving import HISTORY, earlier_deaths
from celery_watermarks.dead_letters.summaries import as_text, redactor, summarise, tenant_in
from celery_watermarks.records import Letter
from celery_watermarks.transport import flow_headers

CHORD_WARNING = (
    "Replaying a member of a chord runs that task, but does not revive the chord: once it has "
    "failed, its body will not run."
)

_SHOWN_ELSEWHERE = ("task", "id", "argsrepr", "kwargsrepr", HISTORY, flow_headers.TENANT)


@dataclass(frozen=True)
class LetterView:
    """Everything that can hold users' data has been through the app's redaction hook."""

    id: str
    task: str | None
    task_id: str
    queue: str
    tenant: str | None
    reason: str
    exception: str
    detail: str
    args: str | None
    kwargs: str | None
    worker: str
    starts: int
    enqueued_at: datetime | None
    buried_at: datetime
    bytes: int
    may_be_in_chord: bool
    traceback: str
    headers: dict[str, str]
    history: list[dict[str, Any]]
    """Its earlier deaths, oldest first."""


def view(app: Celery, letter: Letter) -> LetterView:
    summary = summarise(app, letter.envelope, letter.task_id, whole=True)
    redact = redactor(app, summary.task)
    return LetterView(
        id=letter.id,
        task=summary.task,
        task_id=letter.task_id,
        queue=letter.queue,
        tenant=redact(as_text(tenant_in(letter.envelope, letter.task_id))) or None,
        reason=letter.reason,
        exception=letter.exception,
        detail=redact(letter.detail),
        args=summary.args,
        kwargs=summary.kwargs,
        worker=letter.worker,
        starts=letter.starts,
        enqueued_at=_time(letter.enqueued_at),
        buried_at=datetime.fromtimestamp(letter.buried_at, timezone.utc),
        bytes=len(letter.envelope),
        may_be_in_chord=summary.may_be_in_chord,
        traceback=redact(letter.traceback),
        headers={
            name: redact(as_text(value))
            for name, value in summary.headers.items()
            if name not in _SHOWN_ELSEWHERE and value not in (None, {}, [None, None])
        },
        history=[
            {
                **{name: as_text(death.get(name, "")) for name in ("queue", "reason", "exception")},
                "detail": redact(as_text(death.get("detail", ""))),
                "worker": as_text(death.get("worker", "")),
                "buried_at": _time(death.get("buried_at")),
            }
            for death in earlier_deaths(summary.headers)
        ],
    )


def _time(seconds: Any) -> datetime | None:
    try:
        return datetime.fromtimestamp(seconds, timezone.utc)
    except (OSError, OverflowError, TypeError, ValueError):
        return None
