"""Nothing runs twice, or out of turn, for a reason that is no crash."""

import signal

import pytest

from celery_watermarks.apps import link_of
from tests.support.burying import letters
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for

TASKS = ["tests.worker.tasks"]


@pytest.mark.parametrize("install", [True, False])
@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_task_that_ends_during_a_soft_shutdown_is_done(make_project, ledger, pool, install):
    project = make_project(install=install, worker_soft_shutdown_timeout=3)
    worker = project.worker(pool=pool)
    project.hold.delay()
    wait_for(lambda: ledger.count("started"))

    worker.popen.send_signal(signal.SIGQUIT)
    worker.wait_for_log("Soft Shutdown")
    ledger.open_gate()

    worker.popen.wait(PATIENCE)
    status = project.status()
    assert (ledger.count("done"), status.depth, status.dead) == (1, 0, 0)


@pytest.mark.parametrize("install", [long(True), False])
def test_on_gevent_a_soft_shutdown_lets_tasks_go_on_and_starts_no_other(
    make_project, ledger, install
):
    project = make_project(install=install, worker_soft_shutdown_timeout=3)
    for name in range(3):
        project.hold.delay(name)
    worker = project.worker(pool="gevent", concurrency=1, wait=False)
    wait_for(lambda: ledger.count("started"))

    worker.popen.send_signal(signal.SIGQUIT)
    worker.wait_for_log("Soft Shutdown")
    ledger.open_gate()

    worker.popen.wait(PATIENCE)
    status = project.status()
    assert ledger.names("started") == ledger.names("done") == [0]
    assert (status.ready, status.leased, status.dead) == (2, 0, 0)
    assert "Traceback" not in worker.log()


@pytest.mark.parametrize("install", [True, False])
def test_a_success_ends_a_message_whose_lease_has_lapsed(make_project, ledger, install):
    project = make_project(install=install, tasks=TASKS, options={"lease_seconds": 1})
    workers = [project.worker(), project.worker()]

    project.hold_the_gil.delay(4)

    wait_for(lambda: ledger.count("done") and not project.status().depth and not letters(project))
    assert [worker.stop() for worker in workers] == [0, 0]
    assert ledger.count("done") == ledger.count("started") <= (2 if install else 1)
    assert (project.status().depth, letters(project)) == (0, [])


def test_a_task_that_keeps_the_cpu_on_eventlet_starts_once(make_project, ledger):
    project = make_project(options={"lease_seconds": 1.5})
    project.worker(pool="eventlet")
    project.work.delay("busy", 5, busy=True)
    wait_for(lambda: ledger.count("started"))

    project.worker()

    project.wait_until_drained()
    assert ledger.count("started") == 1


def test_eventlet_runs_and_buries_and_gives_back_at_a_cold_shutdown(make_project, ledger):
    project = make_project(options={"lease_seconds": 600})
    worker = project.worker(pool="eventlet")
    project.fail.delay()
    project.hold.delay()
    assert project.add.delay(1, 2).get(PATIENCE) == 3
    wait_for(lambda: ledger.count("started") and letters(project) and project.status().depth == 1)

    worker.popen.send_signal(signal.SIGQUIT)

    worker.popen.wait(PATIENCE)
    assert (project.status().ready, project.status().dead) == (1, 1)


def test_a_live_holder_renews_before_a_step_of_redis_clock_takes_its_lease(
    make_project, client, ledger
):
    project = make_project(options={"lease_seconds": 9})
    project.worker()
    project.hold.delay()
    wait_for(lambda: ledger.count("started"))
    project.worker()
    leased, meta = link_of(project.app).store.keys.of_queue("celery", ("leased", "meta"))
    [(id, before)] = client.zrange(leased, 0, -1, withscores=True)
    wait_for(lambda: client.zscore(leased, id) > before)

    # To a script, a clock that steps forward is stored times that step back.
    stepped = client.zincrby(leased, -60_000, id)
    client.hincrby(meta, "due_at", -60_000)
    assert project.add.delay(1, 1).get(PATIENCE) == 2

    wait_for(lambda: (client.zscore(leased, id) or 0) > stepped)
    assert "redelivered" not in project.status().counters
    assert ledger.count("started") == 1


@pytest.mark.parametrize("strategy", ["round_robin", "priority"])
def test_priority_holds_across_queues(patient, make_project, ledger, strategy):
    project = make_project(options={"queue_order_strategy": strategy})
    sends = [("bulk", 9), ("mail", 0), ("mail", 5), ("bulk", 3)] * 6
    for queue, priority in sends:
        project.note.apply_async([priority], queue=queue, priority=priority)

    project.worker("-Q", "bulk,mail")

    wait_for(lambda: ledger.count("done") == len(sends))
    assert ledger.names("done") == sorted(priority for _, priority in sends)


@pytest.mark.parametrize("countdown", [long(None), 0.2])
def test_a_queue_that_is_passed_over_is_served_once_it_has_something_urgent(
    patient, make_project, ledger, countdown
):
    project = make_project(worker_prefetch_multiplier=1)
    for _ in range(3):
        project.note.apply_async(["late"], queue="mail", priority=9)
    for _ in range(1_000):
        project.work.apply_async(["bulk", 0.2], queue="bulk", priority=5)
    project.worker("-Q", "bulk,mail")
    wait_for(lambda: ledger.count("done"))

    urgent = project.note.apply_async(["urgent"], queue="mail", countdown=countdown)

    assert urgent.get(PATIENCE) == "urgent"
    assert "late" not in ledger.names("done")
