"""Answers `get_result`, from the result backend and the app's tables."""

from __future__ import annotations

import time
from typing import Any

from celery import Celery
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.exceptions import TaskResultDoesNotExist
from kombu import Message, serialization

from celery_watermarks import TaskBuried
from celery_watermarks.records import Letter
from celery_watermarks.transport import codec
from django_celery_watermarks import conf, schemas
from django_celery_watermarks.models import DeadLetter, OutboxMessage
from django_celery_watermarks.tasks import calls, discovery, records, registry
from django_celery_watermarks.tasks.calls import Call
from django_celery_watermarks.tasks.progress import Outcome, Progress, error_of, task_result

NO_RESULTS = "Set CELERY_RESULT_BACKEND = CELERY_BROKER_URL, or to any backend that stores results."
_LONGEST_ID = 64


def find(task_id: str) -> TaskResult[..., Any]:
    app = conf.celery_app()
    if not records.can_be_kept(app):
        raise NotImplementedError(
            f"get_result needs a result backend, and task_always_eager off. {NO_RESULTS}"
        )
    # An id often comes from a URL, and a result backend may fail on odd text.
    is_possible = len(task_id) <= _LONGEST_ID and task_id.isascii() and task_id.isprintable()
    if not (task_id and is_possible and (found := _call_and_progress(app, task_id))):
        raise TaskResultDoesNotExist(
            f"No task has the id {task_id[:_LONGEST_ID]!r}. Its result may have expired, or its "
            "transaction may not have committed."
        )
    call, progress = found
    return task_result(_declared(app, call.name), task_id, call, progress)


def note_replay(sender: Celery, letter: Letter, **_: Any) -> None:
    """Receives `letter_replayed`, so that the task is ready again and no longer failed."""
    if calls.HEADER.encode() in letter.envelope and records.can_be_kept(sender):
        with records.best_effort(letter.task_id):
            records.Records(sender, letter.task_id).write_replayed(letter.buried_at)


def _call_and_progress(app: Celery, task_id: str) -> tuple[Call, Progress] | None:
    kept = records.Records(app, task_id)
    # The outcome first: a start is recorded before it, so the two then show the same attempt.
    outcome = kept.outcome()
    if started := kept.started():
        call, progress = started
    elif sent := kept.sent() or _in_outbox(app, task_id):
        call, progress = sent, Progress()
    elif buried := _buried_by_relay(app, task_id):
        return buried
    else:
        return None
    progress.end_with(outcome)
    if progress.status == TaskResultStatus.FAILED and (replay := kept.replayed()):
        is_same_failure = replay.failed_at == (outcome.at if outcome else None)
        if is_same_failure and replay.buried_at != progress.replay:
            progress.wait_again()
    return call, progress


@schemas.public()
def _in_outbox(app: Celery, task_id: str) -> Call | None:
    for alias in conf.databases():
        rows = OutboxMessage.objects.using(alias).filter(root_id=task_id, task_id=task_id)
        if row := rows.first():
            # A delivered row outlasts its task's result, and must not make the task look ready.
            delivered = row.delivered_at.timestamp() if row.delivered_at else time.time()
            has_expired = max(delivered, row.due_ms / 1000) + records.lifetime(app) < time.time()
            return None if has_expired else _call_in(app, bytes(row.envelope), task_id)
    return None


@schemas.public()
def _buried_by_relay(app: Celery, task_id: str) -> tuple[Call, Progress] | None:
    """A row that could not be published. No worker has seen it, so it has no outcome."""
    letter = DeadLetter.objects.filter(task_id=task_id, letter_id__startswith="outbox-").first()
    if not (letter and (call := _call_in(app, bytes(letter.envelope), task_id))):
        return None
    error = error_of(TaskBuried(letter.queue, letter.reason, letter.detail), letter.traceback)
    progress = Progress()
    progress.end_with(Outcome(letter.buried_at.timestamp(), error))
    return call, progress


def _call_in(app: Celery, envelope: bytes, task_id: str) -> Call | None:
    """None if the message is not from `enqueue`, cannot be read, or keeps no result."""
    try:
        parts = codec.decode(envelope, task_id)
    except ValueError:
        return None
    if calls.HEADER not in parts.headers or parts.headers.get("ignore_result"):
        return None
    args, kwargs, _ = Message(
        parts.body,
        content_type=parts.content_type,
        content_encoding=parts.content_encoding,
        headers=parts.headers,
        accept=serialization.prepare_accept_content(app.conf.accept_content),
    ).decode()
    return Call.received(_declared(app, parts.headers["task"]), parts.headers, args, kwargs)


def _declared(app: Celery, name: str) -> Task[..., Any]:
    if name not in registry.declared:
        discovery.import_all(app)
    if name not in registry.declared:
        raise TaskResultDoesNotExist(
            f"That result is of {name!r}, which is not a task in this process. Import its module, "
            "or name it in CELERY_IMPORTS."
        )
    return registry.declared[name]
