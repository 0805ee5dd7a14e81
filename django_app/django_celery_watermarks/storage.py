"""What the core asks of Django."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from celery import Celery
from django.db import connections, transaction

from celery_watermarks.outbox import Backlog, Run, publisher_for
from celery_watermarks.producer.outbox_batch import continues_accepted_work
from celery_watermarks.records import Outgoing
from django_celery_watermarks import conf, database, inbox, schemas
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.outbox import write_rows
from django_celery_watermarks.relay.batches import Relay

T = TypeVar("T")


def _database(using: str | None) -> str:
    return conf.database_for(inbox.open_database.get() if using is None else using)


class DjangoStorage:
    def write(self, app: Celery, messages: Sequence[Outgoing], using: str | None) -> None:
        paced = conf.options().pace_all and not continues_accepted_work(app)
        write_rows(app, messages, _database(using), paced=paced)

    def spill(self, app: Celery, messages: Sequence[Outgoing], using: str | None) -> None:
        alias = _database(using)
        write = partial(write_rows, app, messages, alias, paced=True)
        if database.is_in_event_loop():
            # `delay()` works in an async view, and must not stop working when the queue fills.
            database.in_a_thread(database.autocommitting(alias)(write))
        else:
            write()

    def deliver_on_commit(
        self, app: Celery, messages: Sequence[Outgoing], using: str | None
    ) -> None:
        alias = _database(using)
        transaction.on_commit(partial(inbox.deliver_ahead_of_relay, app, messages, alias), alias)

    def on_commit(self, action: Callable[[], object], using: str | None) -> None:
        transaction.on_commit(action, _database(using))

    async def outside_event_loop(self, action: Callable[[], T]) -> T:
        return await sync_to_async(action)()

    def run_once(self, run: Run) -> Any:
        return inbox.run_once(run, conf.database_for(run.task.using))

    @schemas.public()
    def backlog(self, app: Celery) -> Backlog | None:
        if not conf.owns_outbox(app):
            return None
        pending, paced, oldest_age = 0, 0, 0.0
        for alias in conf.databases():
            rows = OutboxMessage.objects.using(alias)
            in_line, waiting = rows.line().backlog(), rows.pending().exclude(paced_for="").count()
            pending, paced = pending + in_line.pending + waiting, paced + waiting
            oldest_age = max(oldest_age, in_line.oldest_age)
        return Backlog(pending, paced, oldest_age)

    @schemas.public()
    def pending(self, using: str | None) -> list[Outgoing]:
        rows = OutboxMessage.objects.using(_database(using)).pending()
        return [row.outgoing() for row in rows.order_by("id")]

    @schemas.public()
    def drain(self, app: Celery, using: str | None) -> int:
        with closing(publisher_for(app)) as publisher:
            return Relay(_database(using), publisher).drain().delivered

    def release_connections(self) -> None:
        connections.close_all()
