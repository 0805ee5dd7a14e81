"""What real workers do about throttles, ordering keys and paused tasks."""

import pytest
from celery import Celery, group

from celery_watermarks import ConfigurationError
from celery_watermarks.operations import control
from celery_watermarks.operations.peeking import peek
from tests.support.project import POOLS
from tests.support.tiers import usually
from tests.support.waiting import wait_for


@pytest.fixture
def make(make_project):
    return lambda **settings: make_project(tasks=["tests.flow.throttled_tasks"], **settings)


def obstacles(project):
    return [(one.tenant, one.waits_for) for one in peek(project.app, "celery", ["blocked"])]


@pytest.mark.parametrize("protocol", [2, pytest.param(1, marks=pytest.mark.long)])
def test_a_sender_without_the_code_bypasses_nothing_and_spends_no_delivery(
    make, broker_url, ledger, protocol
):
    project = make(options={"delivery_limit": 1})
    with Celery(broker=broker_url, set_as_current=False, task_protocol=protocol) as stranger:
        for name in ("limited", "ordered"):
            for n in range(3):
                stranger.send_task(name, ("acme", f"{name} {n}"))
    project.worker(pool="threads", concurrency=6)

    wait_for(lambda: project.status().blocked == 4 and ledger.count("started") == 2)
    assert sorted(ledger.names("started")) == ["limited 0", "ordered 0"]
    assert obstacles(project) == [
        *[("acme", "throttle 'slots' for 'acme'")] * 2,
        *[("acme", "an earlier task with ordering key 'acme'")] * 2,
    ]
    ledger.open_gate()
    project.wait_until_drained()
    assert sorted(ledger.names("done"), key=lambda name: name[0]) == [
        f"{name} {n}" for name in ("limited", "ordered") for n in range(3)
    ]
    assert "redelivered" not in project.status().counters


@pytest.mark.parametrize("pool", usually("prefork", "solo", of=POOLS))
def test_a_throttled_task_is_not_prefetched_and_is_not_starved_by_a_backlog(make, ledger, pool):
    project = make()
    project.hold.delay("busy")
    project.note.delay("prefetched")
    project.limited.apply_async(("acme", "throttled"), priority=1)
    project.worker("--queues=celery,backlog", pool=pool, concurrency=1)
    leased = 1 if pool == "solo" else 2
    wait_for(lambda: ledger.count("started") and project.status().leased == leased)
    assert "limited" in [one.task for one in peek(project.app, "celery", ["ready"])]
    ledger.open_gate()
    project.wait_until_drained()

    group(project.work.si(n, 0.1).set(queue="backlog", ignore_result=True) for n in range(300))()
    wait_for(lambda: project.status("backlog").leased > 1 or ledger.count("done") > 5)
    project.limited.delay("acme", "beside a backlog")

    wait_for(lambda: "beside a backlog" in ledger.names("done"))
    assert project.status("backlog").ready


def test_new_numbers_and_an_override_reach_the_backlog(make, ledger, monkeypatch):
    project = make()
    for n in range(5):
        project.limited.delay("acme", n)
    monkeypatch.setenv("TEST_SLOTS", "2")
    monkeypatch.setenv("TEST_CLASH", "1")
    worker = project.worker(pool="threads", concurrency=5)
    wait_for(lambda: ledger.count("started") == 2)

    assert control.override_throttle(project.app, " slots", {"concurrency": "4"}, 60) == ["celery"]

    wait_for(lambda: ledger.count("started") == 4)
    [shown] = control.throttles(project.app)
    assert (shown.declared.concurrency, shown.allowance.concurrency) == (2, 4)
    assert project.status().blocked == 1
    assert "Throttle 'slots' is used on the queues 'celery', 'other'" in worker.log()
    assert "Tasks 'elsewhere' and 'limited' give throttle 'slots' different" in worker.log()
    with pytest.raises(ConfigurationError, match="Did you mean 'slots'"):
        control.override_throttle(project.app, "slot", {"rate": "1/s"}, 60)


def test_a_paused_task_waits_in_every_queue_while_the_rest_run(make, ledger, patient):
    project = make()
    project.note.delay("before")
    assert control.pause_task(project.app, "note")
    project.note.delay("after")
    project.note.apply_async(("in a new queue",), queue="new")
    project.note.apply_async(("timed",), countdown=0.01, priority=5)
    project.work.delay("other", 0)
    project.worker("--queues=celery,new")

    wait_for(lambda: ledger.names("done") == ["other"] and project.status().blocked == 3)
    assert obstacles(project) == [(None, "its task to be resumed")] * 3
    assert list(control.paused_tasks(project.app)) == ["note"]
    assert control.resume_task(project.app, "note")

    wait_for(lambda: ledger.count("done") == 5)
    done = ledger.names("done")
    assert [name for name in done if name != "in a new queue"] == [
        "other",
        "before",
        "after",
        "timed",
    ]


@pytest.mark.long
def test_throttled_tasks_make_an_autoscaling_worker_grow(make, ledger):
    project = make()
    for account in "abcd":
        project.limited.delay(account, account)

    project.worker("--autoscale=3,1", pool="prefork")

    wait_for(lambda: ledger.count("started") == 3)
