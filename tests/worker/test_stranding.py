"""No message stops a worker, or stays with one that cannot finish it."""

import json
import pickle
from contextlib import suppress

import pytest
from kombu import Producer

from tests.support.burying import letters
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for
from tests.worker.tasks import Explosive

TASKS = ["tests.worker.tasks"]


def too_deep_to_pickle():
    """A depth of lists that JSON still decodes. Each Python has its own limits."""
    nested, depth = [], 0
    with suppress(RecursionError):
        while pickle.dumps(nested):
            for _ in range(50):
                nested, depth = [nested], depth + 1
    return depth + 100


@pytest.mark.parametrize("install", [True, False])
def test_an_error_in_the_main_process_buries_its_message(make_project, connect, ledger, install):
    project = make_project(install=install)
    # The first takes the only child, so that the others reach the pool from one of its callbacks.
    project.hold.delay()
    for depth in (*[too_deep_to_pickle()] * 2, 100_000):
        body = f"[[{'[' * depth}{']' * depth}], {{}}, {{}}]"
        headers = {"task": "echo", "id": f"deep {depth}"}
        json_text = {"content_type": "application/json", "content_encoding": "utf-8"}
        Producer(connect()).publish(body, "celery", headers=headers, **json_text)
    behind = project.add.delay(1, 1)
    worker = project.worker(pool="prefork", concurrency=1)
    wait_for(lambda: ledger.count("started"))

    ledger.open_gate()

    assert behind.get(PATIENCE) == 2
    project.wait_until_drained()
    listed = json.loads(project.watermarks("dead", "show", "--all", "--json").stdout)
    assert [letter["reason"] for letter in listed] == ["undecodable"] * 3
    assert worker.stop() == 0


def test_a_message_that_kills_whoever_reads_it_is_buried(make_project, ledger):
    options = {"lease_seconds": 0.5, "delivery_limit": 2}
    project = make_project(options=options, accept_content=["json", "pickle"])
    poison = project.echo.apply_async([Explosive()], serializer="pickle")
    project.note.delay("behind")

    project.supervise(lambda: not project.status().depth)

    assert [(one.task_id, one.reason) for one in letters(project)] == [
        (poison.id, "delivery_limit")
    ]
    assert ledger.names("done") == ["behind"]


def test_a_message_that_no_reply_can_hold_is_buried_and_can_be_read(make_project, client, ledger):
    project = make_project(options={"lease_seconds": 0.5, "delivery_limit": 2})
    large = project.echo.delay("x" * 3_000_000)
    project.note.delay("behind")
    client.config_set("client-output-buffer-limit", "normal 1mb 0 0")

    worker = project.worker()

    project.wait_until_drained()
    [letter] = letters(project)
    assert (letter.task_id, letter.reason) == (large.id, "delivery_limit")
    assert letter.envelope.count(b"x") >= 3_000_000
    wait_for(lambda: large.state == "FAILURE")
    assert (ledger.names("done"), worker.is_alive()) == (["behind"], True)


def test_lifting_a_rate_limit_frees_what_waited_under_it(make_project, ledger):
    project = make_project()
    project.worker(pool="prefork")
    assert project.app.control.rate_limit("note", "1/h", reply=True, limit=1, timeout=PATIENCE)
    for number in range(20):
        project.note.delay(number)
    wait_for(lambda: ledger.count("done") == 1 and project.status().leased > 1)

    project.app.control.rate_limit("note", 0)

    project.wait_until_drained()
    assert sorted(ledger.names("done")) == list(range(20))


@pytest.mark.parametrize("pool", ["prefork", long("gevent")])
def test_what_a_strategy_has_dropped_comes_back_and_what_it_keeps_does_not(
    make_project, ledger, pool
):
    project = make_project(tasks=TASKS, options={"lease_seconds": 1})
    project.dropped.delay("kept")
    project.dropped.delay("lost")

    project.worker(pool=pool)

    wait_for(lambda: project.status().depth == 1)
    assert ledger.names("received") == ["kept", "lost", "lost"]


def test_hundreds_of_tasks_in_a_row_that_do_not_start_overflow_no_stack(make_project, ledger):
    project = make_project(worker_prefetch_multiplier=600)
    project.hold.delay()
    revoked = [project.noop.delay().id for _ in range(500)]
    behind = project.add.delay(1, 1)
    worker = project.worker(pool="prefork", concurrency=1)
    worker.wait_for_log(f"{behind.id}] received")
    assert project.app.control.revoke(revoked, reply=True, limit=1, timeout=PATIENCE)

    ledger.open_gate()

    assert behind.get(PATIENCE) == 2
    project.wait_until_drained()
    assert (letters(project), "RecursionError" in worker.log()) == ([], False)
