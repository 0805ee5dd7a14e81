from datetime import timedelta

import pytest
from celery import chain
from django.db import connections
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_celery_watermarks.models import DeadLetter, InboxEntry, OutboxMessage
from django_celery_watermarks.outbox import send_on_commit
from django_celery_watermarks.relay import pruning
from tests.django_app.helpers import on_sqlite, take


def ago(**span):
    return timezone.now() - timedelta(**span)


@pytest.fixture
def prune(alias, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH_SIZE", 2)

    def prune(site):
        pruner, steps = pruning.Pruner(site.app, alias), 0
        while pruner.step():
            steps += 1
        return steps

    return prune


def run_ready(site):
    """Run the ready messages as a worker would, long ago."""
    for message in take(site):
        task = site.app.tasks[message.headers["task"]]
        task.apply(message.decode()[0], task_id=message.headers["id"], headers=message.headers)
    InboxEntry.objects.update(created_at=ago(days=30))


def bury_rows():
    for row in OutboxMessage.objects.all():
        DeadLetter.of(bytes(row.envelope), row.task_id, letter_id=row.publish_id).save()
        row.delete()


def test_delivered_rows_are_kept_48_hours_and_pruned_in_batches(site, drain, prune):
    ids = send_on_commit(site.ours.s() for _ in range(6))
    drain(site)
    OutboxMessage.objects.update(delivered_at=ago(hours=49))
    OutboxMessage.objects.filter(task_id=ids[0]).update(delivered_at=ago(hours=47))
    still_pending = site.ours.delay_on_commit()
    OutboxMessage.objects.update(created_at=ago(days=100))
    assert prune(site) == 3
    assert {row.task_id for row in OutboxMessage.objects.all()} == {ids[0], still_pending}


def test_an_entry_stays_while_a_row_or_a_letter_could_send_its_task(site, drain, prune):
    site.pay.delay_on_commit("by its id")
    site.pay.apply_async(["by its key"], idempotency_key="k")
    site.pay.apply_async_on_commit(["by its key, with another id"], idempotency_key="k")
    for _ in range(3):
        site.pay.delay("nothing holds it")
    drain(site)
    run_ready(site)
    site.pay.apply(["recent"])

    for holder_goes in (lambda: None, bury_rows):
        holder_goes()
        prune(site)
        assert InboxEntry.objects.count() == 3
    DeadLetter.objects.all().delete()
    prune(site)
    assert InboxEntry.objects.count() == 1


@on_sqlite
def test_a_row_holds_the_entries_of_later_steps_and_not_of_earlier_tasks(site, prune):
    last = chain(site.ours.s("a"), site.pay.s()).apply_async(outbox=True)
    OutboxMessage.objects.update(created_at=ago(days=20))
    for name, days in [("earlier", 30), (last.id, 10)]:
        fields = {"key": name[:32], "task_id": name, "created_at": ago(days=days)}
        InboxEntry.objects.create(root_id=last.parent.id, **fields)
    prune(site)
    assert InboxEntry.objects.get().task_id == last.id


@on_sqlite
def test_a_row_of_another_database_holds_an_entry(site, drain, prune):
    site.pay.apply_async_on_commit(["a"], using="server")
    drain(site, "server")
    run_ready(site)
    prune(site)
    assert InboxEntry.objects.count() == 1


@on_sqlite
def test_a_letter_in_redis_holds_an_entry_and_so_does_an_outage(site, prune, server):
    site.pay.apply(["a"], task_id=site.pay.delay("a").id)
    site.pay.apply(["b"])
    with site.app.connection_for_write() as connection:
        connection.default_channel.basic_get("celery").reject(requeue=False)
    InboxEntry.objects.update(created_at=ago(days=30))
    prune(site)
    assert InboxEntry.objects.count() == 1
    server.kill()
    prune(site)
    assert InboxEntry.objects.count() == 1


def test_the_relay_reads_no_delivered_row_even_with_stale_statistics(make_site, alias, drain):
    site = make_site({"*": {"hard": 0}})
    connection, table = connections[alias], OutboxMessage._meta.db_table
    # Django 6.0.0 asks SQLite for its limits before it connects.
    connection.ensure_connection()
    OutboxMessage.objects.bulk_create(OutboxMessage(root_id=n) for n in range(3_000))
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE {'TABLE' * (connection.vendor == 'mysql')} {table}")
    OutboxMessage.objects.update(delivered_at=timezone.now())
    site.spills.delay()
    with CaptureQueriesContext(connection) as queries:
        drain(site)
    searches = [query["sql"] for query in queries if "ORDER BY" in query["sql"]]
    assert len(searches) == 4
    for sql in searches:
        with connection.cursor() as cursor:
            cursor.execute(f"{connection.ops.explain_query_prefix()} {sql}")
            plan = str(cursor.fetchall())
        assert "watermarks_outbox_lines" in plan
        assert not any(word in plan for word in ("Sort", "TEMP B-TREE", "filesort"))
