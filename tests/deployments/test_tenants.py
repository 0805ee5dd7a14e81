"""django-tenants and tenant-schemas-celery."""

from textwrap import dedent

import pytest

from tests.support.waiting import wait_for

OURS = "django_celery_watermarks"
IMPORTS = """
from django.db import connection, transaction
from django_tenants.utils import schema_context
from django_celery_watermarks.models import DeadLetter, InboxEntry, OutboxMessage
from tests.deployments.customers.models import Customer, Domain
from tests.deployments.tenant_app import fail, order
"""
SET_UP = """
call_command("migrate_schemas", shared=True, run_syncdb=True, verbosity=0)
for name in ("public", "acme", "globex"):
    Domain.objects.create(tenant=Customer.objects.create(schema_name=name), domain=f"{name}.test")
    connection.cursor().execute(f"CREATE SCHEMA IF NOT EXISTS {name}")
call_command("migrate_schemas", tenant=True, run_syncdb=True, verbosity=0)
"""


@pytest.fixture
def site(make_project, configure, database, broker_url, script, places):
    project = make_project()
    configure("tenant_settings", PLACES=places, DATABASE=database, BROKER_URL=broker_url)
    project.run = lambda source: script(project, IMPORTS + dedent(source))
    return project


@pytest.fixture
def ask(database, open_database):
    with open_database(database) as connection:
        yield lambda sql: [value for (value,) in connection.execute(sql)]


def start_worker(site, pool="solo"):
    options = (f"--pool={pool}", "-c1", "--without-mingle", "--without-gossip", "-lINFO")
    return site.start("-m", "celery", "-A", "tests.deployments.tenant_app", "worker", *options)


@pytest.mark.parametrize(("places", "pool"), [("shared", "solo"), ("shared and tenant", "prefork")])
def test_a_tenants_committed_tasks_run_once_in_its_schema(site, ask, pool):
    site.run(SET_UP)
    source = """
        call_command("check", fail_level="WARNING")
        for name in ("acme", "globex"):
            with schema_context(name):
                with transaction.atomic():
                    order.delay_on_commit("rolled back")
                    transaction.set_rollback(True)
                with transaction.atomic():
                    for _ in range(2):
                        order.apply_async_on_commit([name, "follows"], task_id=name)
                    fail.delay_on_commit()
                assert connection.schema_name == name
    """
    site.run(source)
    worker = start_worker(site, pool)

    wait_for(lambda: worker.log().count("succeeded in") == 6, describe=worker.log)
    wait_for(lambda: len(ask(f"SELECT id FROM {OURS}_deadletter")) == 2, describe=worker.log)

    for name in ("acme", "globex"):
        assert ask(f"SELECT name FROM {name}.orders_order ORDER BY id") == [name, "follows"]
    assert len(ask(f"SELECT id FROM {OURS}_inboxentry")) == 4
    source = """
        from celery_watermarks import queue_status
        from celery_watermarks import dead_letters as letters
        with schema_context("acme"):
            found = [connection.schema_name for _ in letters.select(app, letters.Selection())]
            answer = [queue_status(app, "celery").archived, found]
    """
    assert site.run(source) == [2, ["acme", "acme"]]


@pytest.mark.parametrize("places", ["shared"])
def test_schemas_share_no_key(site, ask):
    site.run(SET_UP)
    source = """
        answer = []
        for name in ("acme", "globex", "acme"):
            with schema_context(name):
                for option in ("idempotency_key", "unique_key"):
                    answer.append(order.apply_async([option], **{option: 1}).duplicate)
    """
    assert site.run(source) == [False] * 4 + [True] * 2
    worker = start_worker(site)

    wait_for(lambda: worker.log().count("succeeded in") == 4, describe=worker.log)
    for name in ("acme", "globex"):
        assert len(ask(f"SELECT name FROM {name}.orders_order")) == 2


@pytest.mark.parametrize("places", ["shared"])
def test_only_the_public_admin_has_the_pages(site):
    site.run(SET_UP)
    source = f"""
        from django.contrib.auth.models import User
        from django.test import Client

        client, answer = Client(), []
        client.force_login(User.objects.create(is_staff=True, is_superuser=True))
        for host in ("public.test", "acme.test"):
            names = ["deadletter", "outboxmessage", "queue", "letterjob"]
            pages = [client.get(f"/admin/{OURS}/{{name}}/", HTTP_HOST=host) for name in names]
            codes = {{page.status_code for page in pages}}
            answer.append([*codes, "Dead letters" in client.get("/admin/", HTTP_HOST=host).text])
    """
    assert site.run(source) == [[200, True], [403, False]]


@pytest.mark.parametrize("places", ["shared and tenant"])
def test_what_a_tenants_own_tables_held_is_migrated_and_relayed(site, ask):
    site.run(SET_UP)
    source = f"""
        from django_celery_watermarks.letters.tallies import LetterTally

        for name in ("acme", "globex"):
            with schema_context(name):
                order.delay_on_commit("stranded")
                InboxEntry.objects.create(key=name)
                DeadLetter.objects.create(letter_id=name, queue="celery", envelope=b"whole")
        call_command("migrate_schemas", "{OURS}", "0004", verbosity=0)
        for name in ("acme", "globex"):
            # Where the first release wrote it.
            connection.cursor().execute(
                "WITH row AS (DELETE FROM public.{OURS}_outboxmessage "
                "WHERE id = (SELECT min(id) FROM public.{OURS}_outboxmessage) RETURNING *) "
                f"INSERT INTO {{name}}.{OURS}_outboxmessage SELECT * FROM row"
            )
        call_command("migrate_schemas", verbosity=0)
        connection.set_schema_to_public()
        answer = [
            sorted(InboxEntry.objects.values_list("key", flat=True)),
            [bytes(letter.envelope).decode() for letter in DeadLetter.objects.all()],
            LetterTally.objects.get().letters,
        ]
    """
    assert site.run(source) == [["acme", "globex"], ["whole"] * 2, 2]
    worker = start_worker(site)
    for name in ("acme", "globex"):
        orders = f"SELECT name FROM {name}.orders_order"
        wait_for(lambda orders=orders: ask(orders) == ["stranded"], describe=worker.log)


@pytest.mark.parametrize("places", ["tenant"])
def test_an_app_that_is_not_shared_is_refused_by_a_check_and_at_the_call(site):
    source = """
        from django.core.checks import run_checks
        from celery_watermarks import ConfigurationError

        answer = [problem.msg for problem in run_checks() if problem.id == "watermarks.E006"]
        with schema_context("acme"):
            try:
                order.delay_on_commit("x")
            except ConfigurationError as error:
                answer.append(str(error))
    """
    assert ["in SHARED_APPS" in said for said in site.run(source)] == [True, True]


@pytest.mark.parametrize("places", ["shared"])
def test_a_task_that_would_lose_its_schema_or_its_outbox_is_named(site):
    source = """
        from django.core.checks import run_checks
        from tenant_schemas_celery.task import TenantTask
        from celery_watermarks import WatermarkTask

        class Reversed(TenantTask, WatermarkTask): ...

        def body(): ...

        for name, base in dict(alone=WatermarkTask, reversed=Reversed, theirs=TenantTask).items():
            app.task(body, name=name, base=base)
        answer = [p.msg.split("'")[1] for p in run_checks() if p.id == "watermarks.E007"]
    """
    assert site.run(source) == ["alone", "reversed"]
