"""Writes outbox rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from celery import Celery, current_task
from celery.canvas import Signature
from django.db import connections

from celery_watermarks import ConfigurationError, MessageTooLarge, QueueSaturated, values
from celery_watermarks.outbox import lineage_of
from celery_watermarks.outbox.publishers.base import ordering_key_of
from celery_watermarks.producer.outbox_batch import eagerly_on_commit, writing
from celery_watermarks.records import CONTROL_LANE, Flow, Outgoing
from django_celery_watermarks import conf, packets, schemas
from django_celery_watermarks.extras import pack
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.text import digest, storable_name

# PostgreSQL takes 65,535 parameters in a statement.
_ROWS_PER_STATEMENT = 3_000
_RETRY_AFTER_SECONDS = 60


class RowTooLarge(MessageTooLarge):
    """One message is larger than MySQL takes in a statement."""

    def __str__(self) -> str:
        return (
            f"The message takes {self.size:,} bytes, and up to twice that in SQL, while MySQL's "
            f"max_allowed_packet is {self.limit:,}. So it was not written to the outbox. Send a "
            "reference to the data instead, or raise max_allowed_packet."
        )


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
    with writing(signatures[0].app, using):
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


@schemas.public()
def write_rows(app: Celery, messages: Sequence[Outgoing], alias: str, *, paced: bool) -> None:
    if not conf.owns_outbox(app):
        raise ConfigurationError(
            f"The outbox feeds the broker of WATERMARKS['CELERY_APP'], and app {app.main!r} is "
            "another. Send its tasks with delay()."
        )
    rows = [_row(outgoing, alias, paced and outgoing.lane != CONTROL_LANE) for outgoing in messages]
    for (queue, tenant), adding in Counter(
        (p.queue, (p.flow or Flow()).tenant) for p in messages if paced and p.lane != CONTROL_LANE
    ).items():
        _check_bound(alias, queue, tenant, adding)
    limit = packets.limit_for(alias, rows)
    for row in rows:
        if packets.is_over(limit, alias, row):
            raise RowTooLarge(len(row.envelope), limit)
    if len(rows) == 1:
        rows[0].save(using=alias, force_insert=True)
    else:
        # Django 6.0 asks SQLite for its limits before it has connected.
        connections[alias].ensure_connection()
        at_once = min(packets.rows_within(limit, rows), _ROWS_PER_STATEMENT)
        OutboxMessage.objects.using(alias).bulk_create(rows, at_once)


def _row(outgoing: Outgoing, alias: str, paced: bool) -> OutboxMessage:
    """No text may reach the database unfitted: its complaint would end the caller's transaction."""
    fit = partial(storable_name, alias=alias)
    given = {"task": outgoing.task, "task_id": outgoing.task_id, "queue": outgoing.queue}
    names = {column: fit(name) for column, name in given.items()}
    extras: dict[str, Any] = {**(outgoing.extras or {})}
    if names != given:
        extras["exact"] = given
    lineage = lineage_of(outgoing.envelope, outgoing.task_id)
    writer_id = current_task.request.id if current_task else None
    tenant = outgoing.flow.tenant if outgoing.flow else ""
    key = ordering_key_of(outgoing)
    return OutboxMessage(
        **names,
        written_by=fit(current_task.name) if writer_id else "",
        written_by_id=fit(str(writer_id or "")),
        publish_id=outgoing.id,
        envelope=outgoing.envelope,
        lane=outgoing.lane,
        due_ms=outgoing.due_ms,
        idempotency_key=outgoing.idempotency_key,
        extras=pack(extras, alias),
        tenant=fit(tenant) if tenant else "",
        ordering_key=digest(*key) if key else "",
        paced_for=names["queue"] if paced else "",
        root_id=fit(lineage.root_id),
        inbox_key=lineage.inbox_key,
    )


def _check_bound(alias: str, queue: str, tenant: str, adding: int) -> None:
    """Each tenant has the whole bound, so that one's backlog refuses no other."""
    limit = conf.options().max_paced
    rows = OutboxMessage.objects.using(alias)
    waiting = rows.line(storable_name(queue, alias), storable_name(tenant, alias))
    ids = waiting.values_list("id", flat=True)
    # Two probes of the index usually show that there is no need to count.
    first, last = ids.first(), ids.last()
    at_most = last - first + 1 if first and last else 0
    if at_most + adding > limit and (depth := waiting.count()) + adding > limit:
        facts = (queue, depth, limit, "paced", _RETRY_AFTER_SECONDS, adding <= limit)
        raise QueueSaturated(*facts, tenant=tenant or None)
