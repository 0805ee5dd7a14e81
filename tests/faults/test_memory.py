"""Redis at `maxmemory`."""

import pytest
from celery import chain, chord, group

from celery_watermarks import QueueSaturated
from devtools.servers import RedisServer
from tests.support.project import POOLS
from tests.support.tiers import usually
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture
def server():
    """The strictest: it also refuses to subscribe."""
    with RedisServer(release="redis-8") as server:
        yield server


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_sends_are_refused_when_memory_runs_out_and_taken_again_after_a_drain(
    patient, make_project, client, ledger, policy
):
    project = make_project()
    # The scripts take up to 4 MB of it, which no drain frees.
    limit = client.info("memory")["used_memory"] + 10_000_000
    client.config_set("maxmemory", limit, "maxmemory-policy", policy)
    accepted = []

    with pytest.raises(QueueSaturated, match="Redis's maxmemory") as refusal:  # noqa: PT012
        for number in range(1000):
            project.note.apply_async((number,), headers={"padding": "x" * 50_000})
            accepted.append(number)

    assert (refusal.value.reason, refusal.value.limit) == ("memory", limit)
    assert refusal.value.depth == project.status().depth == len(accepted) > 0
    project.worker()
    project.wait_until_drained()
    assert ledger.names("done") == accepted
    assert project.add.delay(1, 2).get(PATIENCE) == 3


@pytest.mark.parametrize("pool", usually("prefork", "solo", of=POOLS))
def test_workers_start_and_finish_whole_workflows_with_no_memory_at_all(
    make_project, client, ledger, pool
):
    project = make_project({"*": {"hard": 100}})
    results = [
        chain(project.add.s(1, 1), project.add.s(2), project.add.s(3).set(queue="new")).delay(),
        chord([project.add.s(1, 2), project.add.s(3, 4)])(project.total.s()),
        (project.add.s(1, 1) | group(project.add.s(1), project.add.s(2))).delay(),
        project.retry_twice.apply_async(countdown=0.5),
        project.become.delay(project.add.s(4, 4)),
        project.send.delay([project.noop.s()]),
    ]
    project.fail.apply_async(link_error=project.on_error.s())
    project.reject.delay(False)
    client.config_set("maxmemory", 1)
    client.script_flush()

    worker = project.worker("--queues=celery,new", "--task-events", pool=pool, mingle=True)

    assert [result.get(PATIENCE) for result in results] == [7, 10, [3, 4], 2, 8, ["memory"]]
    project.wait_until_drained()
    assert ledger.count("errback") == 1
    assert project.status().dead >= 1
    with pytest.raises(QueueSaturated):
        project.noop.delay()
    assert project.note.apply_async(("urgent",), control=True).get(PATIENCE) == "urgent"
    client.config_set("maxmemory", 0)
    assert wait_for(lambda: project.app.control.ping(limit=1))
    assert worker.stop() == 0


def test_a_dead_workers_task_is_recovered_with_no_memory_at_all(make_project, client, ledger):
    project = make_project(options={"lease_seconds": 1})
    project.hold.delay("job")
    client.config_set("maxmemory", 1)
    doomed = project.worker()
    wait_for(lambda: ledger.count("started"))

    doomed.kill()
    ledger.open_gate()
    project.worker()

    project.wait_until_drained()
    assert ledger.names("done") == ["job"]
