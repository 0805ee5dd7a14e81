"""What `enqueue` and `get_result` do before any worker runs."""

import asyncio
import pickle
import threading
from datetime import datetime, timedelta

import django
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction
from django.tasks import default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.utils import timezone

from celery_watermarks import ConfigurationError, QueueSaturated, TaskBuried
from celery_watermarks.testing import FakeBroker
from devtools.servers import HOST, RedisServer
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.tasks import Backend, options, registry
from tests.django_app.django_tasks.helpers import errors_of, tasks
from tests.django_app.helpers import on_sqlite, pending, rolled_back, take
from tests.support.waiting import PATIENCE


@pytest.fixture
def announced():
    def note(sender, task_result, **_):
        results.append((sender, task_result))
        raise RuntimeError("A receiver's own bug.")

    results = []
    signals.task_enqueued.connect(note)
    yield results
    signals.task_enqueued.disconnect(note)


@pytest.fixture
def define(monkeypatch):
    """`define(source)` runs it as a module of its own, and forgets its tasks afterwards."""
    monkeypatch.setattr(registry, "declared", dict(registry.declared))

    def define(source):
        scope = {"__name__": "made", "task": task, "options": options}
        exec(source, scope)
        return scope["job"]

    return define


@on_sqlite
def test_outside_a_transaction_it_is_sent_or_refused(make_site, announced, ledger_server):
    site = make_site({"*": {"hard": 1}})

    sent = tasks.echo.enqueue(1)
    with pytest.raises(QueueSaturated):
        tasks.echo.enqueue(2)

    assert announced == [(Backend, sent)]
    assert tasks.echo.get_result(sent.id) == sent
    assert [(one.name, one.depth) for one in site.status().tasks] == [(tasks.echo.module_path, 1)]
    assert site.app.backend.client.dbsize() == 1
    assert not site.app.backend.client.pubsub_channels()


def test_inside_a_transaction_it_is_a_row_and_needs_no_redis(
    make_site, broker_url, server, alias, announced
):
    make_site(result_backend=broker_url)
    server.kill()

    with rolled_back(alias):
        tasks.echo.enqueue("lost")
    with transaction.atomic(alias):
        sent = tasks.echo.enqueue("kept")

    assert [row.task_id for row in OutboxMessage.objects.all()] == [sent.id]
    assert announced[-1] == (Backend, sent)


def test_a_row_has_a_result_until_that_would_have_expired(site, alias, drain):
    later = tasks.mail.using(run_after=timezone.now() + timedelta(days=3))
    with rolled_back(alias):
        lost = tasks.echo.enqueue()
    with transaction.atomic(alias):
        sent, scheduled = tasks.echo.enqueue([1], a=2), later.enqueue()

    assert tasks.echo.get_result(sent.id) == sent
    drain(site)
    assert tasks.echo.get_result(sent.id) == sent
    OutboxMessage.objects.update(delivered_at=timezone.now() - timedelta(hours=25))
    assert tasks.mail.get_result(scheduled.id) == scheduled
    for gone in (lost, sent):
        with pytest.raises(TaskResultDoesNotExist):
            tasks.echo.get_result(gone.id)


@on_sqlite
def test_a_row_that_the_relay_buries_has_failed(make_site, alias, drain):
    make_site()
    with transaction.atomic(alias):
        sent = tasks.echo.enqueue("x" * 5_000)

    drain(make_site(options={"max_message_bytes": 2_000}))

    failed = tasks.echo.get_result(sent.id)
    assert (failed.status, failed.args, errors_of(failed)) == ("FAILED", sent.args, [TaskBuried])


@on_sqlite
def test_the_row_goes_to_the_database_that_has_the_transaction(site):
    with transaction.atomic("server"):
        sent = tasks.echo.enqueue()

    assert (pending(), OutboxMessage.objects.using("server").count()) == (0, 1)
    assert tasks.echo.get_result(sent.id) == sent


@on_sqlite
def test_a_spilled_task_has_its_result(make_site):
    make_site({"*": {"hard": 1}})

    _, spilled = tasks.spills.enqueue(), tasks.spills.enqueue()

    assert (pending(), tasks.spills.get_result(spilled.id)) == (1, spilled)


@on_sqlite
def test_aenqueue_sends_and_joins_its_callers_transaction(make_site, alias, announced):
    site = make_site({"*": {"hard": 1}})

    sent = asyncio.run(tasks.echo.aenqueue(1))
    with pytest.raises(QueueSaturated):
        asyncio.run(tasks.echo.aenqueue(2))
    with rolled_back(alias):
        async_to_sync(tasks.echo.aenqueue)(3)
        assert pending() == 1

    assert (pending(), site.status().depth, len(announced)) == (0, 1, 2)
    assert async_to_sync(tasks.echo.aget_result)(sent.id) == sent


@on_sqlite
def test_aenqueue_outlasts_a_frozen_result_backend(make_site, announced):
    with RedisServer() as results:
        site = make_site(result_backend=f"redis://{HOST}:{results.port}/0")
        results.freeze()
        try:
            asyncio.run(asyncio.wait_for(tasks.echo.aenqueue(1), PATIENCE))
        finally:
            results.thaw()

    assert (site.status().depth, len(announced)) == (1, 1)


@on_sqlite
def test_an_aenqueue_that_waits_for_room_holds_no_thread(make_site):
    site = make_site({"*": {"hard": 30}})
    site.fill()

    async def main():
        before = threading.active_count()
        sends = [asyncio.create_task(tasks.patient.aenqueue()) for _ in range(30)]
        assert not (await asyncio.wait(sends, timeout=0.3))[0]
        assert threading.active_count() - before < 15
        await sync_to_async(take)(site, most=30)
        return await asyncio.gather(*sends)

    sent = asyncio.run(main())

    assert [tasks.patient.get_result(one.id) for one in sent] == sent
    assert site.status().depth == 30


@on_sqlite
@pytest.mark.parametrize("result_id", ["", "no-such", "a\0b", "é" * 9, "x" * 300, 7, None])
def test_an_unknown_id(site, result_id):
    with pytest.raises(TaskResultDoesNotExist):
        default_task_backend.get_result(result_id)


@on_sqlite
def test_a_celery_tasks_id_is_unknown_and_a_stored_name_is_not_imported(site, define):
    celerys = site.ours.delay_on_commit()
    sent = define("@task\ndef job(): ...").enqueue()
    del registry.declared["made.job"]

    with pytest.raises(TaskResultDoesNotExist):
        default_task_backend.get_result(celerys)
    with pytest.raises(TaskResultDoesNotExist, match="not a task in this process"):
        default_task_backend.get_result(sent.id)


@on_sqlite
def test_a_scheduled_tasks_result_outlasts_its_wait(site, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    due = datetime.now().replace(microsecond=0) + timedelta(days=30)

    sent = tasks.echo.using(run_after=due).enqueue()

    assert tasks.echo.get_result(sent.id).task.run_after == due
    assert abs(sent.enqueued_at - timezone.now()) < timedelta(minutes=5)
    [key] = site.app.backend.client.keys()
    assert site.app.backend.client.ttl(key) > timedelta(days=30).total_seconds()


@on_sqlite
@pytest.mark.parametrize("value", [datetime(2026, 1, 1), {1}, b"\xff", {(1, 2): 3}], ids=repr)
def test_an_argument_that_is_no_json_is_refused(site, value):
    with pytest.raises((TypeError, ValueError)):
        tasks.echo.enqueue(value)

    assert not take(site)


@on_sqlite
def test_what_is_missing_is_named(make_site):
    make_site(result_backend=None)
    sent = tasks.echo.enqueue()
    assert not default_task_backend.supports_get_result
    with pytest.raises(NotImplementedError, match="CELERY_RESULT_BACKEND"):
        sent.refresh()

    for given, remedy in [
        ({"broker_url": None}, "CELERY_BROKER_URL"),
        ({"broker_url": "memory://"}, "remove the priority"),
        ({"task_protocol": 1}, "task_protocol = 2"),
    ]:
        make_site(**given)
        with pytest.raises(ConfigurationError, match=remedy):
            tasks.mail.enqueue()


@on_sqlite
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("@task\n@options(tennant_by='a')\ndef job(a): ...", "Did you mean 'tenant_by'"),
        ("@options(once=True)\n@task\ndef job(): ...", "below @task"),
        ("@task\n@options(tenant_by='b')\ndef job(a): ...", "not an argument"),
        ("job = task(lambda: 1)", "Use def"),
        ("def f(context=1): ...\ntask(f)\njob = task(f, takes_context=True)", "Two different"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(site, define, source, words):
    with pytest.raises((ConfigurationError, InvalidTask), match=words):
        define(source).enqueue(1)


@on_sqlite
def test_a_celery_task_of_the_same_name_is_not_taken_for_it(site, define):
    site.app.task(name="made.job", shared=False, lazy=False)(tasks.undeclared)

    with pytest.raises(ConfigurationError, match="Rename"):
        define("@task\ndef job(): ...").enqueue()


@on_sqlite
@pytest.mark.skipif(django.VERSION < (6, 1), reason="6.0 has neither extra keywords nor pickling.")
def test_options_may_be_keywords_of_task(site, define):
    job = define("@task(tenant_by='account', priority=3)\ndef job(account): ...")

    job.using(priority=4).enqueue("acme")

    assert take(site)[0].headers["watermarks_tenant"] == "acme"
    assert pickle.loads(pickle.dumps(tasks.mail)) == tasks.mail
    with pytest.raises(ConfigurationError, match="Did you mean 'once'"):
        define("@task(onse=True)\ndef job(): ...")


@on_sqlite
def test_the_fake_broker_runs_them(site, alias):
    with FakeBroker() as broker:
        with transaction.atomic(alias):
            sent = tasks.stumble.enqueue(failures=1)
        broker.drain_outbox()
        broker.run()
        sent.refresh()

    assert sent.return_value == [2, 1]


@on_sqlite
def test_an_eager_app_runs_them_at_once(make_site, alias):
    make_site(task_always_eager=True, broker_url=None)
    results = []

    def note(task_result, **_):
        results.append(task_result.return_value)

    signals.task_finished.connect(note)
    tasks.stumble.enqueue(failures=1)
    with transaction.atomic(alias):
        tasks.echo.enqueue(1)
        assert len(results) == 1

    assert results == [[2, 0], [[1], {}]]
