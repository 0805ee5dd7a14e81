"""Dispatchers in real workers, and as a command."""

import json
import os
import random
import signal

import pytest

from tests.support.project import POOLS
from tests.support.tiers import usually
from tests.support.waiting import wait_for

NOTE = {"service": "test", "method": "note"}
ACTIVE = "This process is now the dispatcher"


def start_dispatcher(project):
    return project.start_celery("watermarks", "ingress")


@pytest.mark.parametrize("pool", usually("prefork", of=POOLS))
def test_a_worker_dispatches_and_is_bound_by_the_hard_mark(make_service, make_client, ledger, pool):
    project = make_service({"*": {"hard": 3}})
    for number in range(10):
        project.mailbox.send(number, service="test", method="hold")
    worker = project.worker(pool=pool)

    worker.wait_for_log("has stalled")
    assert (project.status().depth, project.status("mailbox:orders").depth) == (3, 7)
    ledger.open_gate()
    assert make_client(project).call("test", "echo", [1]) == [1]
    wait_for(lambda: ledger.count("done") == 10)
    assert worker.stop() == 0
    assert sorted(ledger.names("done")) == list(range(10))
    assert "Traceback" not in worker.log()


def test_one_dispatcher_is_active_and_another_takes_over(make_service):
    project = make_service(options={"lease_seconds": 2})
    first = start_dispatcher(project)
    first.wait_for_log(ACTIVE)
    second = start_dispatcher(project)
    project.mailbox.send(0, **NOTE)
    wait_for(lambda: project.status().depth == 1)
    assert ACTIVE not in second.log()

    os.kill(first.pid, signal.SIGSTOP)
    second.wait_for_log(ACTIVE)
    project.mailbox.send(1, **NOTE)
    wait_for(lambda: not project.mailbox.pull())
    os.kill(first.pid, signal.SIGCONT)
    first.wait_for_log("Another process has become the dispatcher")

    second.kill()
    project.mailbox.send(2, **NOTE)
    wait_for(lambda: not project.mailbox.pull())
    assert project.status().depth == 3


def test_a_dispatcher_that_is_stopped_hands_over_at_once(make_service, dispatch_in_thread, caplog):
    project = make_service(options={"lease_seconds": 3600})
    first = start_dispatcher(project)
    first.wait_for_log(ACTIVE)
    caplog.set_level("INFO", "celery_watermarks")
    dispatch_in_thread(project.app.ingress)
    for number in range(50):
        project.mailbox.send(number, **NOTE)
    wait_for(lambda: not project.mailbox.pull())
    assert ACTIVE not in caplog.text

    assert first.stop() == 0
    assert first.log().split()[-4:] == ["orders", "50", "0", "0"]
    wait_for(lambda: ACTIVE in caplog.text)


def test_the_command_drains_once_and_says_what_is_wrong(make_service, server):
    project = make_service()
    project.mailbox.send(1, **NOTE)
    project.mailbox.send(2)

    done = project.celery("watermarks", "ingress", "orders", "--once", "--json")
    assert json.loads(done.stdout) == {"orders": {"enqueued": 1, "answered": 0, "buried": 1}}

    misspelt = project.celery("watermarks", "ingress", "ordres")
    assert (misspelt.returncode, "one of 'orders'" in misspelt.stderr) == (1, True)

    server.kill()
    down = project.celery("watermarks", "ingress", "--once")
    assert (down.returncode, len(down.stderr.splitlines())) == (1, 1)


@pytest.mark.parametrize(
    ("envelopes", "kills"),
    [(400, 2), pytest.param(10_000, 25, marks=[pytest.mark.long, pytest.mark.timeout(900)])],
)
def test_each_envelope_is_enqueued_once_and_in_order_while_dispatchers_are_killed(
    patient, make_service, ledger, envelopes, kills
):
    project = make_service(
        {"*": {"hard": 50}}, options={"lease_seconds": 0.5}, ingress_in_workers=False
    )
    for number in range(envelopes):
        project.mailbox.send(number, **NOTE)
    dispatchers = [start_dispatcher(project) for _ in range(2)]
    depths, unacknowledged = [], []

    def enqueued():
        status = project.status()
        depths.append(status.depth)
        return status.counters["accepted"]

    def acknowledged():
        return project.status("mailbox:orders").counters.get("acknowledged", 0)

    wait_for(lambda: project.status().depth and enqueued() == 50)
    project.worker(wait=False)
    for moment in sorted(random.sample(range(51, envelopes * 3 // 4), kills)):
        wait_for(lambda: enqueued() >= moment)  # noqa: B023
        active = wait_for(lambda: [each for each in dispatchers if ACTIVE in each.log()])
        for dispatcher in active:
            dispatcher.kill()
            dispatchers[dispatchers.index(dispatcher)] = start_dispatcher(project)
        unacknowledged.append(enqueued() - acknowledged())
    wait_for(lambda: enqueued() and acknowledged() == envelopes, 600)
    project.wait_until_drained()

    print(f"Enqueued but not acknowledged at each kill: {unacknowledged}")
    assert ledger.names("done") == list(range(envelopes))
    assert enqueued() == envelopes
    assert max(depths) == 50
    assert kills < 10 or any(unacknowledged), "No kill came between an enqueue and its ack."
