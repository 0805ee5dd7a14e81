"""`feed` and `wait` inside a task, where the waiter holds a slot that could drain the queue."""

import pytest
import redis

from celery_watermarks import ConfigurationError, QueueSaturated
from devtools.servers import HOST
from tests.support.groups import MASTER_NAME, Cluster, SentinelGroup
from tests.support.project import POOLS
from tests.support.tiers import long, usually
from tests.support.waiting import PATIENCE, wait_for
from tests.topologies.test_credentials import documented_rules

TASKS = ["tests.support.feeding_tasks"]
MARKS = {"*": {"soft": 10, "hard": 20}}


def names(name, count, first=0):
    return [f"{name}{n}" for n in range(first, count)]


def outcomes(results):
    values = [result.get(PATIENCE, propagate=False) for result in results]
    errors = [value for value in values if isinstance(value, Exception)]
    return [value for value in values if value not in errors], errors


def assert_one_gives_up(results, count):
    counts, errors = outcomes(results)
    assert counts == [count] * (len(results) - 1)
    assert isinstance(errors[0], QueueSaturated)
    assert "postpone=True" in str(errors[0])


def records(client):
    return client.keys("*:waiters:*") + client.keys("*:stalled:*")


def outlast_the_watch(client):
    """Returns once a waiter has renewed its record for longer than a verdict takes."""

    def renewed_at():
        keys = client.keys("*:waiters:*")
        return max(
            (at for k in keys for _, at in client.zrange(k, 0, -1, withscores=True)), default=0
        )

    first = wait_for(renewed_at)
    wait_for(lambda: renewed_at() > first + 3_000)


@pytest.mark.parametrize("pool", usually("prefork", of=POOLS))
def test_one_waiter_gives_up_when_waiters_hold_every_slot(make_project, pool):
    project, slots = make_project(MARKS, tasks=TASKS), 1 if pool == "solo" else 2
    results = [project.importing.delay(name, 40, together=slots) for name in "ab"[:slots]]
    project.worker(pool=pool)

    assert_one_gives_up(results, 40)


@pytest.mark.parametrize("where", ["one redis", long("a cluster")])
def test_two_workers_that_wait_for_each_other_s_queue(make_project, request, server, client, where):
    user = ("ACL", "SETUSER", "shop", "on", ">secret", *documented_rules())
    if where == "a cluster":
        cluster = Cluster().__enter__()
        request.addfinalizer(cluster.close)
        for node in cluster.servers:
            cluster.ask(node, *user)
        url, (a, b, _) = cluster.url("shop:secret@"), cluster.one_queue_on_each_master()
    else:
        client.execute_command(*user)
        url, a, b = f"watermarks://shop:secret@127.0.0.1:{server.port}/0", "a", "b"
    project = make_project(MARKS, tasks=TASKS, broker_url=url)
    results = [
        project.importing.apply_async(["a", 40, b, 2], queue=a),
        project.waiting.apply_async(["b", 60, a, 2], queue=b),
    ]
    project.worker("-Q", a, wait=False)
    project.worker("-Q", b, wait=False, pool="prefork", concurrency=1)

    counts, errors = outcomes(results)
    assert counts in ([40], [60])
    assert "postpone=True" in str(errors[0])


@pytest.mark.long
@pytest.mark.parametrize("fate", ["comes back", "dies"])
def test_a_worker_that_a_failover_has_cut_off_is_waited_for(make_project, ledger, fate):
    with SentinelGroup(replicas=1) as group:
        options = {"master_name": MASTER_NAME, "lease_seconds": 120 if fate == "comes back" else 8}
        project = make_project(MARKS, tasks=TASKS, broker_url=group.url(), options=options)
        project.holding.delay()
        busy = project.worker(pool="solo")
        wait_for(lambda: ledger.count("started"))
        result = project.importing.delay("a", 40)
        project.worker()
        old = group.master()
        with redis.Redis(HOST, old.port) as master:
            outlast_the_watch(master)

        old.kill()
        wait_for(lambda: group.master() is not old)

        if fate == "dies":
            busy.kill()
            assert_one_gives_up([result], 40)
        else:
            with redis.Redis(HOST, group.master().port) as master:
                outlast_the_watch(master)
                outlast_the_watch(master)
            ledger.open_gate()
            assert result.get(PATIENCE) == 40


@pytest.mark.long
@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_an_idle_worker_is_no_help_if_the_stalled_one_has_prefetched_the_queue(make_project, pool):
    project = make_project(MARKS, tasks=TASKS, worker_prefetch_multiplier=20)
    project.worker(pool=pool, concurrency=1)
    idle = project.worker("-Q", "other")
    result = project.importing.delay("a", 40)
    wait_for(lambda: project.status().leased == 9)
    project.app.control.add_consumer("celery", destination=[idle.name])
    wait_for(lambda: project.status().consumers == 2)

    assert_one_gives_up([result], 40)


@pytest.mark.parametrize("other", ["on another worker", long("beside it"), long("a step away")])
def test_nobody_gives_up_while_a_slot_runs_a_long_task(make_project, ledger, client, other):
    project = make_project(MARKS, tasks=TASKS)
    if other == "beside it":
        project.holding.delay()
        results = [project.importing.delay("a", 40)]
        project.worker(pool="prefork")
    elif other == "on another worker":
        project.holding.delay()
        project.worker()
        wait_for(lambda: ledger.count("started"))
        results = [project.importing.delay("a", 40)]
        project.worker()
    else:
        project.holding.apply_async(queue="b")
        results = [project.importing.delay("a", 40), project.importing.delay("b", 40, "b")]
        project.worker("-Q", "b")
        project.worker(pool="threads")

    outlast_the_watch(client)
    assert not any(result.ready() for result in results)
    ledger.open_gate()
    assert outcomes(results) == ([40] * len(results), [])


@pytest.mark.long
@pytest.mark.parametrize("growth", ["pool_grow", "autoscale"])
def test_the_slots_are_counted_as_they_are_now(make_project, ledger, client, growth):
    project = make_project(MARKS, tasks=TASKS)
    scaling = ["--autoscale=2,1"] if growth == "autoscale" else []
    project.worker(*scaling, pool="prefork", concurrency=1)
    if growth == "pool_grow":
        project.app.control.pool_grow(1, reply=True, limit=1, timeout=PATIENCE)
    project.holding.delay()
    result = project.importing.delay("a", 40)

    outlast_the_watch(client)
    ledger.open_gate()
    assert result.get(PATIENCE) == 40


@pytest.mark.long
def test_a_crash_leaves_no_record_and_a_queue_without_workers_is_waited_for(make_project, client):
    project = make_project(MARKS, tasks=TASKS)
    worker = project.worker()
    assert project.importing.delay("a", 3, "unserved").get(PATIENCE) == 3
    assert not records(client)
    result = project.importing.delay("b", 40, "unserved")
    outlast_the_watch(client)
    assert (result.ready(), len(records(client))) == (False, 2)

    worker.kill()

    wait_for(lambda: not records(client), 10)


@pytest.mark.parametrize("pool", usually("prefork", of=POOLS))
def test_postponed_feeds_give_up_their_slots_and_send_each_row_once(make_project, ledger, pool):
    project = make_project(MARKS, tasks=TASKS)
    together = 1 if pool == "solo" else 2
    results = [project.importing_politely.delay(name, 20, together=together) for name in "ab"]
    project.worker(pool=pool)

    assert outcomes(results) == ([20, 20], [])
    project.wait_until_drained()
    assert sorted(ledger.names("done")) == sorted(names("a", 20) + names("b", 20))
    assert ledger.count("started") > 2


def test_each_feed_of_a_body_resumes_and_one_whose_rows_have_changed_raises(make_project, ledger):
    project = make_project(MARKS, tasks=TASKS)
    project.worker()

    assert project.importing_twice.delay().get(PATIENCE) == [15, 15]
    project.wait_until_drained()
    assert ledger.names("done") == names("a", 15, first=3) + names("b", 15)

    with pytest.raises(ConfigurationError, match="begins with different ones"):
        project.importing_what_changes.delay().get(PATIENCE)
    project.wait_until_drained()
    assert ledger.names("done")[27:] == names("a", 9, first=1)


@pytest.mark.long
def test_the_age_of_a_postponed_feed_counts_from_its_last_progress(make_project, ledger):
    project = make_project(MARKS, tasks=TASKS)
    project.worker()

    assert project.importing_briefly.delay("a", 150).get(PATIENCE) == 150
    runs = ledger.entries("started")
    assert runs[-1].at - runs[0].at > 1.5
    with pytest.raises(QueueSaturated):
        project.importing_briefly.delay("b", 40, "unserved").get(PATIENCE)


@pytest.mark.long
def test_a_body_that_has_sent_something_else_is_not_run_again(make_project, ledger):
    project = make_project(MARKS, tasks=TASKS)
    project.worker()

    with pytest.raises(QueueSaturated, match="Waiting would not help"):
        project.sending_then_importing.delay().get(PATIENCE)
    assert ledger.count("started") == 1
