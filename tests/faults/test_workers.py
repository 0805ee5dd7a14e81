"""Workers that freeze, die, recycle their children, scale, and change their queues."""

import os
import random
import signal

import pytest

from tests.support.load import Load
from tests.support.project import POOLS
from tests.support.tiers import long, usually
from tests.support.waiting import PATIENCE, wait_for


@pytest.mark.parametrize("pool", ["prefork", long("threads")])
def test_a_worker_that_wakes_after_its_lease_ends_the_message_and_the_other_run_finishes(
    make_project, ledger, pool
):
    project = make_project(options={"lease_seconds": 1}, tasks=["tests.faults.tasks"])
    sleeper = project.worker(pool=pool)
    project.hold_at_own_gate.delay()
    wait_for(lambda: ledger.count("started"))

    os.killpg(sleeper.pid, signal.SIGSTOP)
    heir = make_project(tasks=["tests.faults.tasks"]).worker(pool=pool)
    wait_for(lambda: ledger.count("started") == 2)
    os.killpg(sleeper.pid, signal.SIGCONT)
    sleeper.wait_for_log("lapsed")
    ledger.open_gate(sleeper.name)
    sleeper.wait_for_log("succeeded")
    assert sleeper.stop() == 0

    assert project.status().depth == 0
    ledger.open_gate(heir.name)
    heir.wait_for_log("succeeded")
    assert heir.stop() == 0
    assert (ledger.count("started"), project.status().depth, project.status().dead) == (2, 0, 0)


@pytest.mark.parametrize("rounds", [1, pytest.param(5, marks=pytest.mark.long)])
@pytest.mark.parametrize("pool", usually("prefork", "solo", of=POOLS))
def test_signals_at_random_moments(make_project, ledger, pool, rounds):
    chance = random.Random(f"{pool}{rounds}")
    project = make_project(options={"lease_seconds": 1, "delivery_limit": 100})
    signals = [signal.SIGTERM, signal.SIGQUIT, signal.SIGKILL] * rounds
    chance.shuffle(signals)
    sent = 0

    for number in signals:
        for _ in range(20):
            project.work.delay(sent, chance.uniform(0, 0.05))
            sent += 1
        target = ledger.count("started") + chance.randint(1, 10)
        worker = project.worker(pool=pool, wait=False)
        wait_for(lambda: ledger.count("started") >= target)  # noqa: B023
        worker.popen.send_signal(number)
        worker.popen.wait(PATIENCE)
        worker.kill()
    project.worker(pool=pool)

    project.wait_until_drained()
    assert set(ledger.names("done")) == set(range(sent))
    assert project.status().dead == 0


def test_an_error_from_a_cold_shutdown_buries_no_task_that_waits_for_a_slot(make_project, ledger):
    """On gevent a second Ctrl-C's handler raises into the greenlet that waits for the pool."""
    project = make_project()
    for name in range(3):
        project.hold.delay(name)
    worker = project.worker("--concurrency=1", pool="gevent", wait=False)
    wait_for(lambda: ledger.count("started"))

    for answer in ("Warm shutdown", "again will terminate"):
        worker.popen.send_signal(signal.SIGINT)
        worker.wait_for_log(answer)
    ledger.open_gate()
    worker.popen.wait(PATIENCE)

    assert project.status().dead == 0
    project.worker()
    wait_for(lambda: set(ledger.names("done")) == {0, 1, 2})


@pytest.mark.parametrize("option", ["--max-tasks-per-child=3", "--autoscale=4,1"])
def test_a_pool_whose_children_come_and_go_runs_each_task_once(
    make_project, ledger, monkeypatch, option
):
    monkeypatch.setenv("AUTOSCALE_KEEPALIVE", "0.2")
    project = make_project()
    worker = project.worker(option, pool="prefork")

    for burst in (range(15), range(15, 30)):
        for number in burst:
            (project.work.si(number, 0.05) | project.note.si(-number - 1)).delay()
        project.wait_until_drained()

    assert sorted(ledger.names("done")) == list(range(-30, 30))
    assert len({entry.pid for entry in ledger.entries("done")}) > 1
    assert worker.stop() == 0


@pytest.mark.parametrize("pool", usually("prefork", of=POOLS))
def test_adding_and_cancelling_a_consumer_under_load(make_project, ledger, pool):
    project = make_project(options={"lease_seconds": 600})
    project.worker("--queues=other", pool=pool)

    def order(command):
        assert command("celery", reply=True, limit=1, timeout=PATIENCE)

    order(project.app.control.add_consumer)
    with Load(project, pause=0.002) as load:
        load.wait_for_progress()
        for _ in range(3):
            order(project.app.control.cancel_consumer)
            wait_for(lambda: (now := project.status()).leased == 0 and now.ready > 10)
            order(project.app.control.add_consumer)
            load.wait_for_progress()

    load.assert_none_is_missing()
    assert sorted(ledger.names("done")) == load.accepted


@pytest.mark.parametrize("pool", ["prefork", "solo", "gevent"])
def test_a_cold_shutdown_gives_the_running_tasks_back(make_project, ledger, pool):
    project = make_project(options={"lease_seconds": 600})
    running = 1 if pool == "solo" else 2
    for name in range(running):
        project.hold.delay(name)
    worker = project.worker(pool=pool)
    wait_for(lambda: ledger.count("started") == running)

    worker.popen.send_signal(signal.SIGQUIT)
    worker.popen.wait(PATIENCE)

    status = project.status()
    assert (status.ready, status.dead, ledger.count("done")) == (running, 0, 0)


@pytest.mark.long
def test_a_cold_shutdown_ends_a_greenlet_that_keeps_the_cpu(make_project, ledger):
    project = make_project(options={"lease_seconds": 1})
    project.work.delay("busy", 600, busy=True)
    worker = project.worker(pool="gevent", wait=False)
    wait_for(lambda: ledger.count("started"))

    worker.popen.send_signal(signal.SIGQUIT)
    worker.popen.wait(PATIENCE)

    assert (project.status().depth, project.status().dead) == (1, 0)


@pytest.mark.parametrize(
    ("pool", "task", "cause"),
    [
        ("threads", "hold", "does not implement kill_job"),
        ("prefork", "hold_and_resist_cancelling", "on_retry is broken"),
    ],
)
def test_a_cold_shutdown_that_cannot_cancel_a_task_still_ends_the_worker(
    make_project, ledger, monkeypatch, pool, task, cause
):
    project = make_project(options={"lease_seconds": 600}, tasks=["tests.faults.tasks"])
    # The event loop logs whatever a timer raises, and goes on.
    monkeypatch.setenv("QUIT_IN_A_TIMER", "1")
    worker = project.worker(pool=pool)
    project.app.send_task(task)
    worker.wait_for_log(cause)
    project.note.delay("later")

    ledger.open_gate()

    assert worker.popen.wait(PATIENCE) == 1
    status = project.status()
    assert (status.ready, status.leased, status.dead) == (1, 0, 0)
    assert "later" not in ledger.names("done")


@pytest.mark.parametrize(
    ("pool", "moment"),
    [
        pytest.param("prefork", "billiard.connection:Connection.send_offset", id="half a job sent"),
        pytest.param("gevent", "gevent._threading:_Condition.notify_one", id="a native lock held"),
    ],
)
def test_a_cold_shutdown_at_an_awkward_moment_ends_the_worker(
    make_project, ledger, monkeypatch, pool, moment
):
    project = make_project(options={"lease_seconds": 1}, tasks=["tests.faults.tasks"])
    monkeypatch.setenv("QUIT_AFTER", moment)
    worker = project.worker(pool=pool)
    project.app.send_task("hold_and_resolve")
    wait_for(lambda: ledger.count("started"))
    # A small job would be written to the child whole.
    project.work.delay("second" * 2000, 0.5)

    worker.popen.wait(PATIENCE)

    assert "will terminate all running tasks" in worker.log()
    status = project.status()
    # The second task may have ended, been given back, or both.
    assert status.ready + status.leased in ({1, 2} if ledger.count("done") else {2})
    assert status.dead == 0
