"""Runs a task's body and records its inbox entry, in one transaction."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from contextvars import ContextVar
from typing import Any

from celery import Celery, Task
from celery.exceptions import Ignore
from django.db import IntegrityError, OperationalError, connections, transaction
from django.utils import timezone
from kombu import serialization

from celery_watermarks.outbox import Run, publisher_for
from celery_watermarks.records import Outgoing
from django_celery_watermarks import database, schemas
from django_celery_watermarks.models import InboxEntry, OutboxMessage
from django_celery_watermarks.text import storable_name

logger = logging.getLogger("celery_watermarks")

open_database: ContextVar[str | None] = ContextVar("open_database", default=None)
"""Where the running task has its entry, and so where its outbox rows belong."""

_MYSQL_LOCK_ERRORS = (1205, 1213)


def run_once(run: Run, alias: str) -> Any:
    nested = connections[alias].in_atomic_block
    # An eager task runs in its caller's transaction, which is not this function's to commit.
    commits = nullcontext if run.task.request.is_eager else database.autocommitting
    while True:
        entry = InboxEntry(
            key=run.key,
            task=storable_name(run.task.name, alias),
            task_id=storable_name(str(run.task.request.id), alias),
            root_id=storable_name(run.root_id, alias),
        )
        began = False
        try:
            with commits(alias), transaction.atomic(alias):
                # A copy that runs at the same moment waits here until this one has ended.
                with schemas.public():
                    entry.save(using=alias, force_insert=True)
                began = True
                value = _run_body(run, entry, alias)
        except IntegrityError:
            if began:
                raise
            with schemas.public():
                first = InboxEntry.objects.using(alias).filter(key=run.key).first()
            if first is None:
                raise
            logger.info("Task %s already ran as %s, so its body is skipped.", entry, first.task_id)
            entry, value = first, _load(run.task, first)
        except OperationalError as error:
            if began or nested or not _gave_up_on_a_lock(error):
                raise
            time.sleep(0.05)
            continue
        if entry.ignored:
            raise Ignore
        return value


def _gave_up_on_a_lock(error: OperationalError) -> bool:
    """SQLite and MySQL stop waiting for the other copy, however healthy it is."""
    code = error.args[0] if error.args else None
    return code in _MYSQL_LOCK_ERRORS or code == "database is locked"


def _run_body(run: Run, entry: InboxEntry, alias: str) -> Any:
    token, value = open_database.set(alias), None
    try:
        value = run.body()
    except Ignore:
        # This is how `replace` ends a task: it is done, not failed.
        entry.ignored = True
    finally:
        open_database.reset(token)
    if run.has_retried():
        transaction.set_rollback(True, alias)
    elif transaction.get_rollback(alias):
        # Django would roll back in silence, and the task would pass for a success.
        raise transaction.TransactionManagementError(
            f"Task {entry} went on after a database error, and nothing that it wrote can commit. "
            "Put the statement that may fail in a transaction.atomic() of its own."
        )
    elif entry.ignored or value is not None:
        _keep(run.task, entry, value, alias)
    return value


@schemas.public()
def deliver_ahead_of_relay(app: Celery, messages: Sequence[Outgoing], alias: str) -> None:
    """The relay may deliver these rows too, under the same ids, and the queue stores each once."""
    try:
        pending = OutboxMessage.objects.using(alias).pending()
        rows = pending.filter(publish_id__in=[message.id for message in messages])
        with closing(publisher_for(app)) as publisher:
            for run, failure in publisher.deliver([row.outgoing() for row in rows]):
                if failure:
                    raise failure.error
                delivered = rows.filter(publish_id__in=[message.id for message in run])
                delivered.update(delivered_at=timezone.now())
    except Exception as error:
        logger.warning(
            "The replacement of task %s is left to the relay, and may lose its place in its "
            "ordering key's line: %r",
            messages[0].task_id,
            error,
        )


def _keep(task: Task, entry: InboxEntry, value: Any, alias: str) -> None:
    entry.content_type, entry.content_encoding, result = serialization.dumps(
        task.backend.prepare_value(value), task.app.conf.result_serializer
    )
    entry.result = result.encode() if isinstance(result, str) else result
    changed = ["ignored", "result", "content_type", "content_encoding"]
    with schemas.public():
        entry.save(using=alias, update_fields=changed)


def _load(task: Task, entry: InboxEntry) -> Any:
    if entry.result is None:
        return None
    conf = task.app.conf
    accepted = {conf.result_serializer, *(conf.result_accept_content or conf.accept_content)}
    accept = serialization.prepare_accept_content(accepted)
    return serialization.loads(
        bytes(entry.result), entry.content_type, entry.content_encoding, accept
    )
