"""The lean strategy shows a task, a handler, a monitor and `inspect` what Celery's would."""

import json
import re
import uuid
from datetime import datetime, timezone

import pytest
from celery import signature

from tests.support.burying import letters
from tests.support.waiting import wait_for
from tests.worker import witnesses

CALLS = {
    "plain": {},
    "typed": {"args": [uuid.UUID(int=1), "é", {"deep": [[1]]}]},
    "large": {"args": ["x" * 100_000]},
    "options": {"priority": 3, "time_limit": 90, "soft_time_limit": 80, "shadow": "other"},
    "headers": {"headers": {"own": 1}, "compression": "zlib"},
    "pickled": {"args": [(1, 2)], "serializer": "pickle"},
    "keyed": {"tenant": "acme", "ordering_key": "account"},
    "workflow": {"link_error": signature("noop", immutable=True, task_id="errback")},
    "fails": {"kwargs": {"items": [], "fails": True}},
}


@pytest.fixture
def on_both_paths(make_project, ledger):
    """Runs `scene(project)` on the lean path and on Celery's, and gives what each returned."""

    def run(scene, **settings):
        outcomes = []
        for is_lean in (True, False):
            ledger.redis.flushall()
            project = make_project(
                tasks=[witnesses.__name__],
                takes_celerys_path=not is_lean,
                accept_content=["json", "pickle"],
                task_ignore_result=True,
                **settings,
            )
            outcome = json.dumps(scene(project), sort_keys=True, default=repr)
            assert set(ledger.names("lean")) <= {is_lean}
            outcomes.append(json.loads(re.sub(r"worker\d+@", "worker@", outcome)))
            project.close()
        return outcomes

    return run


def send(project, task_id, **options):
    options = {"kwargs": {"items": []}, "reply_to": "nobody", **options}
    project.observe.apply_async(task_id=task_id, **options)


def seen(ledger):
    return {f"{kind} {task_id}": what for kind, task_id, what in ledger.names("seen")}


@pytest.mark.parametrize(
    ("pool", "has_handlers", "acks_late"),
    [("solo", False, True), ("prefork", False, False), ("prefork", True, True)],
)
def test_tasks_and_handlers_see_the_same(on_both_paths, ledger, pool, has_handlers, acks_late):
    def scene(project):
        for task_id, options in CALLS.items():
            send(project, task_id, **options)
        project.worker(pool=pool, wait=False)
        project.wait_until_drained()
        if has_handlers or pool == "solo":
            assert ledger.count("lean") == len(CALLS)
        assert "fails" in [letter.task_id for letter in letters(project)]
        return seen(ledger)

    lean, celerys = on_both_paths(scene, has_handlers=has_handlers, task_acks_late=acks_late)

    assert lean == celerys
    assert {f"task {task_id}" for task_id in CALLS} <= lean.keys()
    assert {f"log {task_id}" for task_id in CALLS} <= lean.keys()


def test_inspect_revokes_and_what_is_switched_on_later_work_the_same(on_both_paths, ledger):
    def scene(project):
        worker = project.worker(pool="threads", concurrency=1)
        control = project.app.control
        inspect = control.inspect([worker.name], timeout=30)
        send(project, "running", kwargs={"items": [], "gate": "gate"})
        send(project, "waiting")
        wait_for(lambda: ledger.count("started") and len(inspect.reserved()[worker.name]) == 1)
        shown = [*inspect.active()[worker.name], *inspect.reserved()[worker.name]]
        control.revoke("revoked", reply=True, destination=[worker.name], timeout=30)
        send(project, "revoked")
        project.connect.apply_async(task_id="connect")
        ledger.open_gate()
        project.wait_until_drained()
        send(project, "later")
        project.wait_until_drained()
        varying = dict.fromkeys(["time_start", "worker_pid"])
        requests = {request["id"]: request | varying for request in shown}
        return [requests, seen(ledger), inspect.stats()[worker.name]["total"]]

    lean, celerys = on_both_paths(scene)

    assert lean == celerys
    requests, witnessed, _ = lean
    assert requests["running"]["kwargs"]["items"] == []
    assert "task revoked" not in witnessed
    assert {"received later", "prerun later"} <= witnessed.keys()


def test_monitors_get_the_same_events_once_they_ask_for_them(on_both_paths):
    def scene(project):
        # With a heartbeat, a worker has a dispatcher whose task events can be switched on.
        worker = project.start_celery("worker", "--pool=solo", "--without-mingle", "-nworker0@test")
        worker.name = "worker0@test"
        project.wait_until_ready(worker)
        events, varying = [], dict.fromkeys(["clock", "local_received", "pid", "timestamp"])

        def on_event(event):
            if event["type"].startswith("task-"):
                events.append(event | varying | {"runtime": None, "traceback": None})
            receiver.should_stop = event["type"] == "task-failed"

        def act(*_, **__):
            send(project, "unheard")
            project.wait_until_drained()
            project.app.control.enable_events([worker.name], reply=True, timeout=30)
            send(project, "plain")
            send(project, "fails", **CALLS["fails"])

        with project.app.connection() as connection:
            receiver = project.app.events.Receiver(connection, handlers={"*": on_event})
            receiver.on_consume_ready = act
            receiver.capture(timeout=30, wakeup=False)
        return events

    lean, celerys = on_both_paths(scene)

    assert lean == celerys
    kinds = ["received", "started", "succeeded", "received", "started", "failed"]
    assert [event["type"] for event in lean] == [f"task-{kind}" for kind in kinds]


def test_a_request_that_waits_for_a_child_can_be_revoked(make_project, ledger):
    project = make_project()
    worker = project.worker(pool="prefork", concurrency=1)
    control, stamped = project.app.control, project.note.s("stamped")
    options = {"destination": [worker.name], "reply": True, "timeout": 30}
    inspect = control.inspect([worker.name], timeout=30)
    project.hold.delay("held")
    by_id = project.note.delay("by id")
    stamped.stamp(batch="old")
    stamped.delay()
    wait_for(lambda: ledger.count("started") and len(inspect.reserved()[worker.name]) == 2)

    control.revoke(by_id.id, **options)
    control.broadcast("revoke_by_stamped_headers", {"headers": {"batch": "old"}}, **options)
    ledger.open_gate()
    project.wait_until_drained()

    assert ledger.names("done") == ["held"]


def test_a_registered_decoder_runs_as_its_task_starts(make_project, ledger):
    project = make_project(tasks=[witnesses.__name__])
    project.worker(pool="threads", concurrency=1)
    project.hold.delay("held")
    project.note.delay(witnesses.TasksDone())
    wait_for(lambda: ledger.count("started") and ledger.count("decoded"))

    ledger.open_gate()
    project.wait_until_drained()

    assert ledger.names("done") == ["held", 1]


def test_uncommon_messages_take_celerys_path(make_project, ledger):
    project = make_project(tasks=[witnesses.__name__])
    worker = project.worker()
    send(project, "common")
    send(project, "scheduled", countdown=0.01)
    send(project, "expiring", expires=datetime(2999, 1, 1, tzinfo=timezone.utc))
    project.wait_until_drained()
    project.app.control.rate_limit("observe", "100/s", [worker.name], reply=True, timeout=30)
    send(project, "limited")
    project.wait_until_drained()

    assert ledger.names("lean") == [True, False, False, False]
