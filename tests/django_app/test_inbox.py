"""`once=True`."""

import time

import pytest
from celery import chain, chord
from django.db import connections
from django.db.transaction import TransactionManagementError
from kombu.exceptions import EncodeError

from django_celery_watermarks.models import InboxEntry, OutboxMessage
from tests.django_app.helpers import effects, on_server, on_sqlite, pending
from tests.support.waiting import wait_for


def test_a_duplicate_skips_the_body_and_returns_the_first_value(site):
    first, again = (site.pay.apply(["a"], {"then": "x"}, task_id="same").get() for _ in range(2))
    assert first == again
    assert effects() == ["a"]
    row = OutboxMessage.objects.get()
    assert (row.written_by, row.written_by_id) == ("pay", "same")


@on_sqlite
def test_an_entry_is_for_one_task_and_a_direct_call_has_none(site):
    site.pay.apply(["a"], task_id="same")
    site.count_down.apply([0], task_id="same")
    site.pay("direct")
    site.pay("direct")
    assert effects() == ["a", "direct", "direct", "number 0"]
    assert InboxEntry.objects.count() == 2


@pytest.mark.parametrize(
    ("how", "error"),
    [
        ("fail", ValueError),
        ("unserializable", EncodeError),
        ("swallowed", TransactionManagementError),
    ],
)
def test_a_failure_rolls_everything_back(site, how, error):
    assert isinstance(site.stumble.apply([how], task_id="same").result, error)
    assert (effects(), pending(), InboxEntry.objects.count()) == ([], 0, 0)
    assert site.stumble.apply([how], task_id="same").result == "well"
    assert (effects(), pending()) == ([how], 1)


@on_sqlite
def test_ignore_commits_and_so_does_its_duplicate_ignore(site):
    states = [site.stumble.apply(["ignore"], task_id="same").state for _ in range(2)]
    assert (states, effects()) == (["IGNORED"] * 2, ["ignore"])


@on_sqlite
def test_the_rows_of_a_task_go_where_its_entry_is(site):
    site.pay_on_server.apply()
    assert [m.objects.using("server").count() for m in (InboxEntry, OutboxMessage)] == [1, 1]
    assert pending() == 0


def test_retries_replacements_and_keys_in_a_worker(make_site, ledger):
    site = make_site(options={"idempotency_seconds": 0.001})
    site.worker()
    ways = ["autoretry", "quiet retry", "retry"]
    for how in ways:
        site.stumble.apply_async([how], idempotency_key=how)
    wait_for(lambda: sorted(ledger.names("done")) == ways)
    assert site.count_down.delay(2).get(timeout=60) == "lift-off"
    assert OutboxMessage.objects.filter(task="count_down").count() == 2

    # Redis has forgotten the keys, and a retry has carried each into the inbox.
    again = [site.app.send_task("stumble", [how], idempotency_key=how) for how in ways]
    assert [result.get(timeout=60) for result in again] == ["well"] * 3
    assert not any(result.duplicate for result in again)
    assert effects() == sorted([*ways, "number 0", "number 1", "number 2"])
    assert ledger.count("started") == 6


def test_two_copies_at_the_same_moment_write_once(make_site, ledger, monkeypatch):
    # The second copy must outwait SQLite's own patience.
    monkeypatch.setitem(connections["default"].settings_dict["OPTIONS"], "timeout", 0.05)
    site = make_site(RELAY_IN_WORKERS=False)
    monkeypatch.setitem(connections["default"].settings_dict["OPTIONS"], "timeout", 30)
    site.worker(pool="threads")
    copies = [
        site.pay.apply_async(["a", True, "x"], task_id="same", link=site.ours.s()) for _ in range(2)
    ]
    wait_for(lambda: ledger.count("entering") == 2 and ledger.count("started"))
    time.sleep(0.3)
    ledger.open_gate()
    wait_for(lambda: ledger.count("done") == 2)
    assert ledger.names("done") == [copies[0].get(timeout=60)] * 2
    assert (effects(), pending(), ledger.count("started")) == (["a"], 1, 1)


@on_server
def test_a_kill_in_the_body_leaves_nothing_and_the_next_run_counts(make_site, ledger):
    site = make_site(options={"lease_seconds": 1})
    first = site.worker()
    site.pay.delay_on_commit("a", hold=True, then="receipt")
    wait_for(lambda: ledger.count("started"))
    first.kill()
    ledger.open_gate()
    site.worker()
    wait_for(lambda: ledger.count("done"))
    site.wait_until_drained()
    assert (effects(), ledger.names("done"), ledger.count("started")) == (["a"], ["receipt"], 2)


def test_a_kill_between_the_commit_and_the_next_step_stops_no_workflow(site, ledger):
    site.worker(pool="prefork")
    in_chain = chain(site.die_after_commit.s("chain"), site.total.s()).apply_async(outbox=True)
    in_chord = chord([site.die_after_commit.s("chord"), site.add.s(1, 1)], site.echo.s()).delay()
    chain_pk, [[chord_pk], two] = in_chain.get(timeout=90), in_chord.get(timeout=90)
    assert (abs(chain_pk - chord_pk), two) == (1, 2)
    assert effects() == sorted(ledger.names("started")) == ["chain", "chord"]


@pytest.mark.long
def test_a_postponed_feed_does_not_count_as_the_task_s_one_run(make_site, ledger):
    site = make_site({"*": {"soft": 10}})
    site.worker()
    assert site.feed_once.delay(30).get(timeout=60) == 30
    site.wait_until_drained()
    assert (ledger.names("done"), effects()) == (list(range(30)), ["fed"])
