"""One tenant's rows, paced or not, do not hold up another's."""

from contextlib import closing

import pytest
from celery import group
from django.core.management import call_command
from django.db import connections
from django.db.migrations.loader import MigrationLoader
from django.test.utils import CaptureQueriesContext

from celery_watermarks import QueueSaturated
from celery_watermarks.outbox import publisher_for
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.outbox import send_on_commit
from django_celery_watermarks.relay.batches import Relay
from tests.django_app.helpers import on_sqlite, pending, take, take_names


def write(site, tenant, count=1, **options):
    send_on_commit(site.ours.s(n).set(tenant=tenant, **options) for n in range(count))


def waiting(tenant):
    return OutboxMessage.objects.pending().filter(tenant=tenant).count()


def test_tenants_take_turns_and_many_small_ones_share_a_batch(make_site, alias, drain):
    site = make_site(BATCH_SIZE=10)
    write(site, "heavy", 50)
    write(site, None, 50)
    with closing(publisher_for(site.app)) as publisher:
        relay = Relay(alias, publisher)
        relay.step()
        for tenant in ("a", "b", "c", "x", "y", "z"):
            write(site, tenant)
        relay.step()
        relay.step()
    assert set(OutboxMessage.objects.pending().values_list("tenant", flat=True)) == {"", "heavy"}
    assert min(waiting(""), waiting("heavy")) >= 40

    drain(site)
    heavy = [m for m in take(site) if m.headers.get("watermarks_tenant") == "heavy"]
    assert [message.decode()[0][0] for message in heavy] == list(range(50))


def test_paced_rows_wait_and_are_bounded_for_their_own_tenant(make_site, drain):
    site = make_site({"*": {"soft": 21, "hard": 40}}, PACE_ALL=True, MAX_PACED=50)
    write(site, "heavy", 50)
    with pytest.raises(QueueSaturated) as refusal:
        write(site, "heavy")
    assert (refusal.value.reason, refusal.value.tenant) == ("paced", "heavy")
    drain(site)
    assert site.status().depth == 16

    write(site, "light")
    write(site, None)
    drain(site)
    assert (waiting("light"), waiting(""), waiting("heavy")) == (0, 0, 34)
    assert not OutboxMessage.objects.exclude(last_error="").exists()
    assert "episodes" not in site.status().counters


@on_sqlite
def test_a_tenant_s_exempt_backlog_holds_up_nobody_s_paced_rows(make_site, drain, settings):
    site = make_site({"*": {"soft": 21, "hard": 40}})
    write(site, "heavy", 100)
    drain(site)
    group(site.spills.s(n).set(tenant="heavy") for n in range(3)).delay()
    site.spills.apply_async(tenant="light")
    assert (waiting("heavy"), waiting("light")) == (3, 0)

    settings.WATERMARKS = {"PACE_ALL": True}
    write(site, "light")
    drain(site)
    assert (waiting("heavy"), waiting("light")) == (3, 0)


@on_sqlite
def test_a_round_of_many_paced_lines_reaches_the_last(make_site, drain):
    site = make_site({"full": {"hard": 0}}, PACE_ALL=True)
    send_on_commit(site.ours.s().set(tenant=n, queue="full") for n in range(30))
    write(site, "light", 5, queue="roomy")
    drain(site)
    assert (take_names(site, "roomy"), pending()) == ([0, 1, 2, 3, 4], 30)


def test_every_search_follows_the_index(make_site, alias, drain):
    site = make_site({"*": {"hard": 0}}, BATCH_SIZE=2)
    connection = connections[alias]
    connection.ensure_connection()
    delivered = {"delivered_at": "2020-01-01T00:00Z", "tenant": "a"}
    OutboxMessage.objects.bulk_create(OutboxMessage(**delivered) for _ in range(2_000))
    for tenant in "ab":
        write(site, tenant, 3, ordering_key="k")
        site.spills.apply_async(tenant=tenant)
    with connection.cursor() as cursor:
        table = OutboxMessage._meta.db_table
        cursor.execute(f"ANALYZE {'TABLE' * (connection.vendor == 'mysql')} {table}")
    with CaptureQueriesContext(connection) as queries:
        drain(site)
    for sql in {query["sql"] for query in queries if " LIMIT " in query["sql"]}:
        with connection.cursor() as cursor:
            cursor.execute(f"{connection.ops.explain_query_prefix()} {sql}")
            assert "watermarks_outbox_lines" in str(cursor.fetchall()), sql


@pytest.mark.long
def test_the_release_before_tenants_can_write_before_and_after_the_migration(site, alias, drain):
    app, before = "django_celery_watermarks", "0006_relay_heartbeats"
    state = MigrationLoader(None).project_state((app, before))
    old_rows = state.apps.get_model(app, "OutboxMessage").objects.using(alias)
    send_on_commit(site.ours.s(n) for n in range(2))
    _, second = old_rows.order_by("id").values()
    old_rows.filter(id=second["id"]).delete()

    call_command("migrate", app, before, database=alias, verbosity=0)
    call_command("migrate", app, database=alias, verbosity=0)
    old_rows.create(**second)

    drain(site)
    assert take_names(site) == [0, 1]
