"""Letters move from Redis to the table: once each, whatever fails."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connections, transaction
from django.utils import timezone

from celery_watermarks import archives, dead_letters
from celery_watermarks.dead_letters import removing
from django_celery_watermarks.models import DeadLetter, OutboxMessage
from tests.django_app.helpers import on_server, on_sqlite, start_relay, usually_on_server
from tests.django_app.letters.helpers import dead, fill_table, in_redis, letter, tallies_are_right
from tests.support.burying import bury
from tests.support.waiting import PATIENCE, wait_for


@usually_on_server
def test_a_worker_moves_its_failures_and_the_cli_and_the_status_agree(site):
    site.worker()
    task_id = site.fail.delay("no stock").id
    wait_for(lambda: DeadLetter.objects.exists() and not in_redis(site))

    row = DeadLetter.objects.get()
    assert (row.task, row.task_id, row.queue, row.reason) == ("fail", task_id, "celery", "failed")
    assert (row.exception, row.detail) == ("ValueError", "no stock")
    assert "raise ValueError" in row.traceback
    assert row.enqueued_at <= row.buried_at
    [listed] = json.loads(site.celery("watermarks", "dead", "list", "--json").stdout)
    assert (listed["id"], listed["args"]) == (row.letter_id, "('no stock',)")
    assert site.status().dead == 1


@on_sqlite
def test_the_failure_of_a_worker_that_acks_early_is_one_letter_in_the_table(make_site):
    site = make_site(task_acks_late=False, RELAY_IN_WORKERS=False)
    worker = site.worker()
    task_id = site.fail.delay().id

    wait_for(lambda: dead(site), describe=worker.log)
    site.wait_until_drained()
    dead_letters.archive_all(site.app)

    [found] = dead(site)
    assert (found.task_id, found.reason, in_redis(site)) == (task_id, "failed", 0)


@on_sqlite
def test_the_relay_of_another_database_buries_where_the_admin_looks(site, drain):
    task_id = site.on_server.delay_on_commit()
    OutboxMessage.objects.using("server").update(envelope=b"torn")

    drain(site, "server")

    assert [(one.task_id, one.reason) for one in dead(site)] == [(task_id, "undecodable")]
    assert not OutboxMessage.objects.using("server").exists()


def test_a_letter_is_the_same_wherever_it_is_and_is_found_in_both_places(site):
    first, _ = bury(site, site.note.s(1), site.add.s(1, 2).set(queue="other"))
    before = dead(site)
    assert dead_letters.archive_all(site.app) == 2
    assert dead(site) == before

    [last] = bury(site, site.note.s(2))
    assert dead_letters.count_by_queue(site.app) == {"celery": 2, "other": 1}
    for conditions in ({"tasks": ["note"]}, {"queues": ["celery"]}, {"ids": [first, last]}):
        assert [one.task_id for one in dead(site, **conditions)] == [first, last]
    assert dead(site, since=before[1].buried_at, until=before[1].buried_at)[-1] == before[1]
    assert dead(site, reasons=["failed"]) == []


CRASH_BEFORE_REMOVAL = """
import django, os
django.setup()
from tests.support.app import app
from celery_watermarks import dead_letters as letters
from celery_watermarks.store.letters import Letters
Letters.remove = lambda *args: os._exit(9)
letters.archive_all(app)
"""


@usually_on_server
def test_a_crash_between_the_two_leaves_one_of_each(site):
    bury(site, *[site.noop.s()] * 3)
    assert site.start("-c", CRASH_BEFORE_REMOVAL).popen.wait(PATIENCE) == 9
    assert (DeadLetter.objects.count(), in_redis(site), len(dead(site))) == (3, 3, 3)

    call_command("watermarks_relay", once=True, verbosity=0)

    assert (DeadLetter.objects.count(), site.status().dead) == (3, 3)


@usually_on_server
def test_movers_that_race_move_each_once(site):
    bury(site, *[site.noop.s(), site.note.s()] * 120)

    def move(_):
        try:
            return dead_letters.archive_all(site.app)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as movers:
        assert sum(movers.map(move, range(4))) == 240
    assert (DeadLetter.objects.count(), site.status().dead) == (240, 240)


@on_sqlite
@pytest.mark.parametrize("is_untold", [False, True])
def test_a_slow_mover_does_not_bring_back_a_discarded_letter(make_site, is_untold):
    site = make_site({"*": {"hard": 1, "overflow": "drop-head"}})
    if is_untold:
        site.note.delay(), site.note.delay()
    else:
        bury(site, site.note.s())
    read_long_ago = dead(site)
    assert dead_letters.discard(site.app, read_long_ago).done == 1

    removing._move(site.app, archives.of(site.app), read_long_ago)

    assert dead_letters.replay(site.app, read_long_ago, force=True).left == {dead_letters.GONE: 1}
    assert dead(site) == []
    assert tallies_are_right()


@on_sqlite
def test_a_transaction_that_could_roll_back_cannot_move_them(site, alias):
    bury(site, site.noop.s())
    with pytest.raises(RuntimeError, match="durable"), transaction.atomic(alias):
        dead_letters.archive_all(site.app)
    assert in_redis(site) == 1


@on_server
def test_they_wait_in_redis_while_the_database_is_down(site, pytestconfig):
    relay = start_relay(site)
    pytestconfig.database_server.stop()
    try:
        bury(site, *[site.noop.s()] * 3)
        with pytest.raises(archives.ArchiveUnavailable):
            dead_letters.archive_all(site.app)
        assert (site.status().dead, site.status().archived) == (3, None)
        listing = site.watermarks("dead", "list")
        assert listing.exit_code == 1
        assert "cannot be reached" in listing.output
    finally:
        pytestconfig.database_server.start()

    wait_for(lambda: site.status().archived == 3, describe=relay.log)
    wait_for(lambda: site.status().dead == 3)


@on_sqlite
def test_they_leave_a_redis_that_is_too_full_for_the_outbox(site, client):
    bury(site, *[site.noop.s()] * 3)
    site.ours.delay_on_commit()
    client.config_set("maxmemory", 1)

    relay = start_relay(site)

    wait_for(lambda: not in_redis(site), describe=relay.log)
    assert (DeadLetter.objects.count(), OutboxMessage.objects.pending().count()) == (3, 1)


def test_no_text_keeps_a_letter_out_of_the_table_or_from_its_replay(site):
    odd = "nul\0 lone\ud800 " + "é" * 300
    queue = "q\0" + "q" * 900
    fields = dict.fromkeys(("exception", "detail", "traceback", "worker"), odd)
    archives.of(site.app).add([letter(site, odd, (odd,), queue=queue, task_id="id\0", **fields)])

    [found] = dead(site, queues=[queue], tasks=[dead_letters.task_of(dead(site)[0])], ids=["id\0"])
    assert (found.queue, found.task_id, site.status(queue).dead) == (queue, "id\0", 1)
    assert dead_letters.replay(site.app, [found]).done == 1
    assert (site.status(queue).depth, site.status(queue).dead) == (1, 0)


@on_sqlite
def test_a_redaction_hook_that_cannot_be_imported_keeps_no_letter_out(
    make_site, tmp_path, monkeypatch
):
    (tmp_path / "broken_hook.py").write_text("raise KeyError('SECRET')")
    monkeypatch.syspath_prepend(tmp_path)
    site = make_site(watermarks_redact="broken_hook.hide")
    bury(site, site.note.s("a card"))

    assert dead_letters.archive_all(site.app) == 1
    assert DeadLetter.objects.get().searchable.split() == ["note"]


@on_server
def test_a_letter_that_the_database_refuses_takes_no_other_with_it(site, caplog):
    batch = [letter(site, starts=starts) for starts in (1, 2**40, 3)]

    archives.of(site.app).add(batch)

    wait_for(lambda: [one.starts for one in dead(site)] == [1, 3])
    assert caplog.text.count("Could not record") == 1


def test_the_tallies_follow_the_orm_and_a_relay_mends_them_after_sql(site, alias):
    fill_table(site, 5), fill_table(site, 2, task="add")
    DeadLetter.objects.filter(task="add").delete()
    DeadLetter.objects.first().delete()
    changed = DeadLetter.objects.first()
    changed.queue = "other"
    changed.save()
    assert dead_letters.count_by_queue(site.app) == {"celery": 3, "other": 1}
    assert tallies_are_right()

    with connections[alias].cursor() as cursor:
        cursor.execute(f"DELETE FROM {DeadLetter._meta.db_table} WHERE id <= {changed.pk + 1}")
    call_command("watermarks_relay", once=True, verbosity=0)
    assert dead_letters.count_by_queue(site.app) == {"celery": 2}
    assert tallies_are_right()


@pytest.mark.parametrize(("given", "kept"), [({}, 3), ({"KEEP_DEAD_SECONDS": 3600}, 1)])
def test_the_table_is_pruned_only_if_an_age_is_set(make_site, given, kept):
    site = make_site(**given)
    fill_table(site, 2, buried_at=(timezone.now() - timedelta(days=900)).timestamp())
    fill_table(site)

    call_command("watermarks_relay", once=True, verbosity=0)

    assert DeadLetter.objects.count() == site.status().dead == kept


def test_times_survive_a_project_with_no_time_zones(site, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Kolkata"
    bury(site, site.noop.s())
    before = dead(site)

    dead_letters.archive_all(site.app)

    assert dead(site, since=time.time() - 600) == before


@on_sqlite
def test_an_async_view_gets_the_same_count(site):
    fill_table(site, 2)

    async def view():
        return site.status().dead

    assert asyncio.run(view()) == 2
