"""What real workers report, and an operator's orders for one lease or one message."""

import pytest

from celery_watermarks import ConfigurationError
from celery_watermarks.operations import leases, messages
from celery_watermarks.operations.history import history
from celery_watermarks.operations.peeking import peek, search
from celery_watermarks.operations.tasks import task_statuses
from celery_watermarks.store.facts import leases as judging
from tests.support.tiers import usually
from tests.support.waiting import wait_for


@pytest.fixture
def project(make_project):
    return make_project({"*": {"hard": 100}})


@pytest.mark.parametrize("pool", usually("prefork", of=("prefork", "solo", "threads", "gevent")))
def test_a_worker_reports_its_runs_and_its_leases(project, ledger, monkeypatch, pool):
    def tasks():
        return {one.name: one for one in task_statuses(project.app)}

    def held():
        return {one.task_id: one for one in leases.leases(project.app, "celery")}

    for _ in range(3):
        project.hold.delay(gate="open")
    for task in (project.fail, project.opted_out, project.expected, project.retry_twice):
        task.delay()
    project.work.delay("slow", 0.2)
    ledger.open_gate("open")
    worker = project.worker(pool=pool, concurrency=1)
    project.wait_until_drained()
    stuck, behind = project.hold.delay("stuck").id, project.note.delay().id
    # A solo worker keeps nothing behind a slow task.
    expected = {stuck: True} if pool == "solo" else {stuck: True, behind: False}
    wait_for(lambda: {id: one.started for id, one in held().items()} == expected)

    counts = {name: (one.runs, one.failures) for name, one in tasks().items() if one.runs}
    assert counts == {
        "hold": (3, 0),
        "fail": (1, 1),
        "opted_out": (1, 1),
        "expected": (1, 0),
        "retry_twice": (3, 0),
        "work": (1, 0),
    }
    assert 0.18 < tasks()["work"].run_time.p50 < 60
    assert 0 < tasks()["work"].wait.p50 < 600
    assert any(point.wait for point in history(project.app, "celery").points)
    assert {one.holder for one in held().values()} == {worker.name}
    assert held()[stuck].task == "hold"
    assert project.status().overdue_leases == 0

    monkeypatch.setattr(judging, "OVERDUE_SECONDS", 0.1)
    wait_for(lambda: project.status().overdue_leases == 1)
    assert project.status().oldest_lease_age >= 0.1
    assert f"celery --release {held()[stuck].id}" in project.watermarks("doctor").stdout
    ledger.open_gate("gate")


def test_a_released_message_is_ready_again_and_a_repeat_spares_the_next_lease(project, connect):
    def claim():
        assert connect().default_channel.basic_get("celery")
        return leases.leases(project.app, "celery")[0]

    project.noop.delay()
    first = claim()
    assert (first.task, first.holder, first.started) == ("noop", None, None)

    assert leases.release(project.app, "celery", first.id, first.token)

    assert (project.status().ready, project.status().leased) == (1, 0)
    second = claim()
    assert second.since >= first.since
    assert not leases.release(project.app, "celery", first.id, first.token)
    assert not leases.release(project.app, "celery", "no such id")
    assert project.status().leased == 1


def test_scheduled_messages_can_be_run_now_or_revoked(project, ledger):
    def only(text):
        (found,) = search(project.app, "celery", text).messages
        return found

    project.note.apply_async(["plain"], countdown=3600)
    project.app.send_task("note", ["tenant's"], countdown=3600, tenant="acme")
    project.note.apply_async(["unwanted"], countdown=3600)

    assert messages.revoke(project.app, "celery", only("unwanted").id)
    assert (only("unwanted").state, only("unwanted").revoked) == ("ready", True)
    ids = [only(text).id for text in ("PLAIN", "acme")]
    assert [messages.run_now(project.app, "celery", id) for id in ids * 2] == [1, 1, 0, 0]

    project.worker()
    project.wait_until_drained()
    assert sorted(ledger.names("done")) == ["plain", "tenant's"]
    assert not messages.revoke(project.app, "celery", ids[0])


def test_a_task_in_protocol_1_cannot_be_run_early(make_project):
    project = make_project(task_protocol=1)
    project.noop.apply_async(countdown=3600)
    with pytest.raises(ConfigurationError, match="protocol 1"):
        messages.run_now(project.app, "celery", next(peek(project.app, "celery")).id)


def test_a_search_reads_whole_arguments_but_not_redacted_ones(make_project):
    def ids(*given, **options):
        return [one.task_id for one in search(project.app, "celery", *given, **options).messages]

    project = make_project()
    project.app.conf.watermarks_redact = lambda task, text: text.replace("hunter2", "***")
    deep = project.noop.delay({"a": {"b": {"c": {"order": "ORD-555"}}}}).id
    other = project.echo.apply_async(["hunter2 Müller"], countdown=60).id

    assert [ids("ord-555"), ids("MÜLLER echo"), ids(deep[:8])] == [[deep], [other], [deep]]
    assert [ids("hunter2"), ids(task="echo"), ids("", ["ready"])] == [[], [other], [deep]]
    bounds = ({}, {"most": 1}, {"most_looked_at": 1})
    assert [search(project.app, "celery", **one).is_complete for one in bounds] == [1, 0, 0]
