"""Producers that fork, and hosts that disagree on the time."""

import time

import pytest

from tests.support.groups import MASTER_NAME, Cluster, SentinelGroup
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for

PRELOADING_SERVER = """
import os
from tests.support.app import app

def serve(name):
    for number in range(100):
        sent = app.tasks["noop"].apply_async(idempotency_key=f"{name}{number}")
        # On a shared socket a process would read another's reply, such as this one.
        again = app.tasks["noop"].apply_async(idempotency_key=f"{name}{number}")
        assert (sent.duplicate, again.id) == (False, sent.id)

serve("before")
children = []
for name in "abc":
    if not (pid := os.fork()):
        serve(name)
        raise SystemExit
    children.append(pid)
serve("beside")
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
serve("after")
"""


@pytest.fixture(params=["single", long("sentinel"), "cluster"])
def any_url(request, broker_url):
    if request.param == "single":
        yield broker_url
    else:
        with (
            Cluster()
            if request.param == "cluster"
            else SentinelGroup(replicas=0, sentinels=1) as group
        ):
            yield group.url()


def test_a_producer_that_forks_after_it_has_connected(make_project, any_url):
    project = make_project(
        broker_url=any_url, result_backend=None, options={"master_name": MASTER_NAME}
    )

    producer = project.start("-c", PRELOADING_SERVER)

    assert producer.popen.wait(PATIENCE) == 0
    assert project.status().depth == 600


@pytest.fixture
def skewed_worker(monkeypatch):
    def start(project, minutes):
        with monkeypatch.context() as patch:
            patch.setenv("CLOCK_SKEW", str(60 * minutes))
            worker = project.worker(pool="threads")
        (ready,) = project.ledger.entries("ready", worker.name)
        assert abs(ready.at - time.time() - 60 * minutes) < PATIENCE
        return worker

    return start


@pytest.mark.parametrize("minutes", [long(-10), 10])
def test_a_lease_is_neither_lost_nor_prolonged_by_skew(
    make_project, ledger, skewed_worker, minutes
):
    project = make_project(options={"lease_seconds": 2}, tasks=["tests.faults.tasks"])
    holder = skewed_worker(project, minutes)
    project.hold.delay("job")
    wait_for(lambda: ledger.count("started"))
    skewed_worker(project, -minutes)

    project.work.delay("over a lease", 3).get(PATIENCE)
    assert len(ledger.entries("started", "job")) == 1
    holder.kill()
    ledger.open_gate()

    project.wait_until_drained()
    assert len(ledger.entries("done", "job")) == 1


def test_a_worker_whose_clock_is_ahead_runs_nothing_early(make_project, ledger, skewed_worker):
    project = make_project(tasks=["tests.faults.tasks"])
    skewed_worker(project, 10)

    project.note.apply_async(("later",), countdown=300)
    project.note.apply_async(("soon",), countdown=0.2).get(PATIENCE)

    assert ledger.names("done") == ["soon"]
    assert project.status().scheduled == 1
