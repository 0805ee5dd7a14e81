"""Processes of the last release, beside this one's on the same queue."""

import os
import subprocess
import sys

import pytest

from celery_watermarks import QueueSaturated
from celery_watermarks.apps import link_of
from celery_watermarks.records import Death
from devtools import REPOSITORY, released
from devtools.processes import end, spawn
from tests.support.burying import letters
from tests.support.waiting import PATIENCE, wait_for

THROTTLED = ["tests.support.throttled_tasks"]
OLD_WORKER = ("worker", "--pool=solo", "--without-mingle", "--hostname=old@test")


@pytest.fixture
def start_old(tmp_path):
    """Runs a `celery` command of that release, or else a `program` that has its `app`."""
    if not released.unpack(tmp_path / "old"):
        pytest.skip("This checkout does not have the last release's commit.")
    started = []

    def start(project, *arguments, program=None):
        command = [sys.executable, "-m", "celery", "-A", "tests.support.app", *arguments]
        if program:
            command = [sys.executable, "-c", f"from tests.support.app import app\n{program}"]
        environment = {**project.environment, "PYTHONPATH": str(REPOSITORY), "C_FORCE_ROOT": "1"}
        started.append(
            spawn(command, cwd=tmp_path / "old", env=environment, stdout=subprocess.DEVNULL)
        )
        return started[-1]

    yield start
    for process in started:
        end(process)


def test_an_old_worker_buries_a_new_ones_interrupted_task(make_project, ledger, start_old):
    project = make_project(install=False, options={"lease_seconds": 1})
    running = project.hold.delay()
    doomed = project.worker()
    wait_for(lambda: ledger.count("started"))

    doomed.kill()
    start_old(project, *OLD_WORKER)

    [letter] = wait_for(lambda: letters(project))
    assert (letter.task_id, ledger.count("started")) == (running.id, 1)


def test_letters_that_an_old_process_discards_stop_counting(make_project, client, start_old):
    client.config_set("maxmemory", 8_000_000)
    project = make_project()
    project.noop.delay()
    for number in range(150):
        death = Death("failed", traceback=os.urandom(7_800).hex())
        link_of(project.app).store.letters.add("celery", str(number), "", b"", death)
    with pytest.raises(QueueSaturated):
        project.noop.delay()

    assert start_old(project, "watermarks", "dead", "discard", "--all", "--yes").wait(PATIENCE) == 0

    project.noop.delay()
    assert client.keys("*:texts") == []


def test_an_old_worker_never_claims_a_message_under_flow_control(make_project, ledger, start_old):
    project = make_project(options={"lease_seconds": 1}, tasks=THROTTLED)
    project.hold.apply_async(("lapsed",), ordering_key="key")
    project.hold.delay("plain, lapsed")
    doomed = project.worker(pool="threads")
    wait_for(lambda: ledger.count("started") == 2)
    doomed.kill()
    ledger.open_gate()
    project.note.apply_async(("blocked",), ordering_key="key")
    project.note.apply_async(("ready",), tenant="one")
    project.note.apply_async(("unique",), unique_key="key")
    project.one_at_a_time.delay("throttled")
    project.note.apply_async(("scheduled",), tenant="one", countdown=1)
    project.note.apply_async(("plain, scheduled",), countdown=1)

    # These two show that it has swept and has looked for due messages, late enough for the others.
    start_old(project, *OLD_WORKER)
    wait_for(lambda: {"plain, lapsed", "plain, scheduled"} <= {*ledger.names("done")})
    project.note.delay("plain, last")
    wait_for(lambda: "plain, last" in ledger.names("done"))
    assert ledger.count("done") == 3

    new = project.worker()
    project.wait_until_drained()
    later = ledger.entries("done")[3:]
    assert {entry.worker for entry in later} == {new.name}
    names = [entry.name for entry in later]
    assert sorted(names) == ["blocked", "lapsed", "ready", "scheduled", "throttled", "unique"]
    assert names.index("lapsed") < names.index("blocked")


def test_what_an_old_producer_sends_is_held_to_its_throttle(make_project, ledger, start_old):
    project = make_project(tasks=THROTTLED)
    program = "for name in 'abc': app.tasks['one_at_a_time'].delay(name)"
    assert start_old(project, program=program).wait(PATIENCE) == 0
    assert project.status().ready == 3

    project.worker(pool="threads", concurrency=3)

    wait_for(lambda: ledger.count("started") and project.status().blocked == 2)
    assert (ledger.count("started"), project.status().leased) == (1, 1)
    ledger.open_gate()
    project.wait_until_drained()
    assert sorted(ledger.names("done")) == ["a", "b", "c"]
