import time

import pytest
import redis
from celery import chain

from devtools.servers import HOST, RedisServer
from tests.migration.helpers import take_names
from tests.support.waiting import wait_for


def test_a_stock_worker_runs_what_it_moved_and_waits_for_etas(old, new, migrate, ledger, stock_url):
    due = time.time() + 3
    new.note.apply_async(["scheduled"], countdown=3)
    workflow = chain(new.add.s(1, 2), new.add.s(4))()
    retried = new.retry_twice.delay()

    assert migrate("--to", stock_url, "--dry-run")["moved"] == 3
    assert new.status().depth == 3
    assert migrate("--to", stock_url)["moved"] == 3
    assert (new.status().depth, new.status().bytes) == (0, 0)
    old.worker()

    assert (workflow.get(timeout=60), retried.get(timeout=60)) == (7, 2)
    (ran,) = wait_for(lambda: ledger.entries("done", "scheduled"))
    assert ran.at >= due


def test_order_and_priorities_are_kept_over_many_batches(old, new, migrate, stock_url):
    new.note.apply_async(["low"], priority=9)
    for n in range(250):
        new.note.apply_async([n], ignore_result=True)
        new.note.apply_async([f"later {n}"], queue="timed", countdown=600 + n, ignore_result=True)

    migrate("--to", stock_url)

    assert take_names(old) == [*range(250), "low"]
    assert take_names(old, "timed") == [f"later {n}" for n in range(250)]


def test_a_living_workers_lease_stays_and_a_dead_ones_moves(
    make_project, old, migrate, ledger, stock_url
):
    new = make_project(options={"lease_seconds": 1})
    new.hold.delay("running")
    worker = new.worker()
    wait_for(lambda: ledger.count("started"))

    report = migrate("--to", stock_url, project=new)
    assert (report["moved"], report["left"]) == (0, 1)

    worker.kill()
    assert migrate("--to", stock_url, project=new)["moved"] == 1
    assert take_names(old) == ["running"]


def test_what_stays_is_reported_and_what_is_revoked_does_not_go(
    old, new, migrate, client, stock_url
):
    client.lpush("celery", "junk")
    migrate("--from", stock_url)
    revoked = new.note.apply_async(["revoked"], countdown=3600)
    revoked.revoke()
    new.note.apply_async(queue="paused")
    assert new.watermarks("pause", "paused").exit_code == 0

    report = migrate("--to", stock_url)

    assert (report["moved"], report["left"]) == (0, 1)
    assert [note.split(".")[0] for note in report["notes"]] == [
        "Queue 'celery' keeps its dead letters: 1",
        "Queue 'paused' keeps 1",
        "Dropped, since they were revoked: 1",
    ]
    assert revoked.state == "REVOKED"
    assert take_names(old) == []


@pytest.mark.parametrize("countdown", [None, 3600], ids=["ready", "scheduled"])
def test_a_stock_broker_that_refuses_costs_nothing(new, migrate, countdown):
    new.note.apply_async(countdown=countdown)
    with RedisServer("--maxmemory", "1") as full, redis.Redis(HOST, full.port) as stock:
        url = f"redis://{HOST}:{full.port}/0"
        assert "maxmemory" in new.watermarks("migrate", "--to", url).output
        assert (new.status().depth, new.status().leased) == (1, 0)

        stock.config_set("maxmemory", 0)
        migrate("--to", url)
        assert stock.llen("celery") == 1
