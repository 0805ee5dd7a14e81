"""Writes outbox rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from celery import Celery, current_task
from celery.canvas import Signature
from django.db import connections

from celery_watermarks import ConfigurationError, QueueSaturated, values
from celery_watermarks.outbox import Parcel, captured, eagerly_on_commit, lineage_of
from django_celery_watermarks import conf
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.text import LONGEST_NAME

# PostgreSQL takes 65,535 parameters in a statement.
_ROWS_PER_STATEMENT = 3_000
_RETRY_AFTER_SECONDS = 60


def send_on_commit(signatures: Iterable[Signature], *, using: str | None = None) -> list[str]:
    """Write many tasks or workflows to the outbox in one statement. Returns their ids."""
    where, wanted = "send_on_commit's first argument", "signatures, such as [t.s(1), t.s(2)]"
    if isinstance(signatures, Signature | str | bytes) or not isinstance(signatures, Iterable):
        values.refuse(where, signatures, wanted)
    # A generator may send tasks of its own, which are not to be captured.
    signatures = list(signatures)
    for signature in signatures:
        if not isinstance(signature, Signature):
            values.refuse(f"An item of {where}", signature, wanted)
    if not signatures:
        return []
    if using is None:
        using = _database_of(signatures)
    if signatures[0].app.conf.task_always_eager:
        return [str(eagerly_on_commit(signature, using).id) for signature in signatures]
    with captured(signatures[0].app, using):
        results = [signature.apply_async() for signature in signatures]
    return [str(result.id) for result in results if result is not None]


def _database_of(signatures: Sequence[Signature]) -> str | None:
    named = {
        each.options.get("using") or getattr(each.app.tasks.get(each.task), "using", None)
        for each in signatures
    }
    if len(named) > 1:
        raise ConfigurationError(
            "These tasks name different databases, and one statement reaches only one. Pass "
            "`using` to send_on_commit, or call it once for each database."
        )
    return named.pop()


def write_rows(app: Celery, parcels: Sequence[Parcel], alias: str, *, paced: bool) -> None:
    if not conf.owns_outbox(app):
        raise ConfigurationError(
            f"The outbox feeds the broker of WATERMARKS['CELERY_APP'], and app {app.main!r} is "
            "another. Send its tasks with delay()."
        )
    rows = [_row(parcel, paced and not parcel.is_control) for parcel in parcels]
    for queue, adding in Counter(row.paced_for for row in rows if row.paced_for).items():
        _check_bound(alias, queue, adding)
    if len(rows) == 1:
        rows[0].save(using=alias, force_insert=True)
    else:
        # Django 6.0 asks SQLite for its limits before it has connected.
        connections[alias].ensure_connection()
        OutboxMessage.objects.using(alias).bulk_create(rows, _ROWS_PER_STATEMENT)


def _row(parcel: Parcel, paced: bool) -> OutboxMessage:
    lineage = lineage_of(parcel.envelope, parcel.task_id)
    names = {"queue": parcel.queue, "task name": parcel.task, "task_id": parcel.task_id}
    for name, value in {**names, "root_id": lineage.root_id}.items():
        # The database's own complaint would also spoil the caller's transaction.
        if len(value) > LONGEST_NAME or "\0" in value:
            values.refuse(f"The {name}", value, f"at most {LONGEST_NAME} characters, and no NUL")
    writer_id = current_task.request.id if current_task else None
    return OutboxMessage(
        task=parcel.task,
        task_id=parcel.task_id,
        queue=parcel.queue,
        written_by=current_task.name[:LONGEST_NAME] if writer_id else "",
        written_by_id=str(writer_id or "")[:LONGEST_NAME],
        publish_id=parcel.id,
        envelope=parcel.envelope,
        lane=parcel.lane,
        due_ms=parcel.due_ms,
        idempotency_key=parcel.idempotency_key,
        extras=parcel.extras,
        paced_for=parcel.queue if paced else "",
        **lineage._asdict(),
    )


def _check_bound(alias: str, queue: str, adding: int) -> None:
    limit = conf.options().max_paced
    waiting = OutboxMessage.objects.using(alias).line(queue)
    ids = waiting.values_list("id", flat=True)
    # Two probes of the index usually show that there is no need to count.
    first, last = ids.first(), ids.last()
    at_most = last - first + 1 if first and last else 0
    if at_most + adding > limit and (depth := waiting.count()) + adding > limit:
        raise QueueSaturated(queue, depth, limit, "paced", _RETRY_AFTER_SECONDS, adding <= limit)
