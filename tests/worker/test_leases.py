import os
import signal

import pytest

from tests.support.project import POOLS
from tests.support.tiers import long, usually
from tests.support.waiting import PATIENCE, wait_for

LEASE = 2
LEASES = {"lease_seconds": LEASE}


@pytest.mark.parametrize("pool", usually("prefork", "solo", of=POOLS))
def test_a_killed_workers_tasks_start_elsewhere(make_project, ledger, client, pool):
    project = make_project(options=LEASES)
    doomed = project.worker(pool=pool)
    results = [project.hold.delay(number) for number in range(4)]
    wait_for(lambda: ledger.count("started"))
    heir = project.worker(pool="threads", concurrency=4)

    doomed.kill()

    seconds, microseconds = client.time()
    leases = client.zrange("watermarks:v1:{q:celery}:leased", 0, -1, withscores=True)
    assert max(ends for _, ends in leases) <= (seconds + LEASE + 1) * 1000 + microseconds / 1000
    ledger.open_gate()
    assert [result.get(PATIENCE) for result in results] == [0, 1, 2, 3]
    assert [(entry.worker) for entry in ledger.entries("done")] == [heir.name] * 4


def test_a_killed_childs_task_starts_again_without_waiting_for_its_lease(make_project, ledger):
    project = make_project(options={"lease_seconds": 600})
    project.worker(pool="prefork")
    result = project.hold.delay("task")
    [first] = wait_for(lambda: ledger.entries("started"))

    os.kill(first.pid, signal.SIGKILL)

    ledger.open_gate()
    assert result.get(PATIENCE) == "task"
    assert ledger.count("started") == 2


def test_a_pool_that_misses_a_childs_death_looks_again_within_the_lease(make_project, ledger):
    project = make_project(options={"lease_seconds": 1}, tasks=["tests.support.deaf_pool"])
    project.worker(pool="prefork")
    project.hold.delay()
    [first] = wait_for(lambda: ledger.entries("started"))

    os.kill(first.pid, signal.SIGKILL)

    wait_for(lambda: ledger.count("started") == 2)


@pytest.mark.parametrize(
    ("pool", "leases"),
    [("prefork", 10), ("solo", 10), ("gevent", 4), long(("gevent", 10)), long(("threads", 10))],
)
def test_a_task_many_leases_long_starts_once_through_a_warm_shutdown(
    make_project, ledger, pool, leases
):
    project = make_project(options={"lease_seconds": 1})
    worker = project.worker(pool=pool)
    # A greenlet that never yields is the hard case for gevent.
    project.work.delay("long", leases, busy=pool == "gevent")
    wait_for(lambda: ledger.count("started"))
    project.worker()

    assert worker.stop() == 0

    assert ledger.names("started") == ledger.names("done") == ["long"]
    assert project.status().depth == 0
    assert "redelivered" not in project.status().counters


@pytest.mark.parametrize("pool", usually("prefork", "solo", "threads", of=POOLS))
def test_a_warm_shutdown_gives_back_what_it_has_not_started(make_project, ledger, pool):
    project = make_project(options={"lease_seconds": 600})
    for number in range(200):
        project.work.delay(number, 0.02)
    worker = project.worker(pool=pool)
    wait_for(lambda: ledger.count("started") >= 5)

    assert worker.stop() == 0

    assert (project.status().leased, project.status().ready) == (0, 200 - ledger.count("done"))


@pytest.mark.parametrize("pool", usually("prefork", "solo", of=POOLS))
def test_a_task_that_runs_across_a_reconnect_starts_once(make_project, ledger, client, pool):
    project = make_project(options=LEASES)
    worker = project.worker(pool=pool)
    for number in range(6):
        project.hold.delay(number)
    wait_for(lambda: ledger.count("started"))

    client.client_kill_filter(_type="pubsub")
    client.client_kill_filter(_type="normal")
    if pool in ("prefork", "threads"):
        wait_for(lambda: worker.log().count("Connected to") == 2)
    ledger.open_gate()

    project.wait_until_drained()
    assert sorted(ledger.names("started")) == list(range(6))
