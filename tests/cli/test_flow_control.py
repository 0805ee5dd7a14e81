"""Tenants, wait marks, throttles and paused tasks at the command line."""

import json

import pytest

from celery_watermarks import apps
from celery_watermarks.operations import control
from celery_watermarks.records import Allowance
from tests.cli.test_status import row_of
from tests.support.burying import bury


@pytest.fixture
def project(make_project):
    return make_project({"*": {"soft": 5, "hard": 10}}, options={"node_name": "web-1"})


def listed(project, *arguments):
    return json.loads(project.watermarks(*arguments, "--json").stdout)


def declare_throttle(project):
    project.noop.delay()
    store = apps.link_of(project.app).store
    store.throttles.declare("celery", {"crm": Allowance(10, 2)}, ["crm"], 1)


def test_set_overrides_the_marks_on_tenants_and_waits(project):
    def marks():
        status = project.status()
        return status.soft_wait, status.hard_wait, status.tenant_hard, status.tenant_weights

    given = "--soft-wait 1.5 --hard-wait 2m --tenant-hard 3 --tenant-weights acme=3,a=b=0.5"
    project.watermarks("set", "celery", *given.split())
    assert marks() == (1.5, 120, 3, {"acme": 3, "a=b": 0.5})
    assert "hard_wait 120 s, tenant_hard 3" in project.watermarks("status").stdout
    project.watermarks("set", "celery", "--hard-wait", "none", "--tenant-weights", "none")
    assert marks() == (None, None, None, {})


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("set celery --tenant-weights acme", "acme=3,trial=0.5"),
        ("set celery --tenant-weights acme=heavy", "a number from 0.01 to 100"),
        ("set celery --hard-wait soon", "such as 90s"),
        ("pause", "give --task NAME"),
        ("pause celery --task noop", "not both"),
        ("throttles --rate 1/s", "Name a throttle"),
        ("throttles crn --rate 1/s", "Did you mean 'crm'?"),
        ("throttles crm --rate fast", "10/s"),
        ("throttles crm --for 1h", "Give a rate or a concurrency"),
        ("top -Q celry", "Did you mean 'celery'?"),
        ("leases --release nonesuch", "is not leased"),
    ],
)
def test_bad_input_gets_a_remedy(project, arguments, remedy):
    declare_throttle(project)
    result = project.watermarks(*arguments.split())
    assert result.exit_code
    assert remedy in result.output


def test_a_paused_task_shows_in_status_peek_and_doctor(project):
    paused = project.watermarks("pause", "--task", "noop", "--task", "nop")
    project.app.send_task("noop", tenant="acme")
    project.echo.delay(1)

    assert paused.stderr == "Warning: This app has no task 'nop'. Did you mean 'noop'?\n"
    status = project.watermarks("status")
    assert row_of(status)["BLOCKED"] == "1"
    assert "Task 'noop' has been paused since" in status.stdout
    assert list(listed(project, "status")["paused_tasks"]) == ["noop", "nop"]
    (row,) = project.watermarks("peek", "--tenant", "acme").stdout.splitlines()[1:]
    assert all(part in row for part in ("blocked", "acme", "its task to be resumed"))
    assert "has paused the task 'noop' (for " in project.watermarks("doctor").stdout
    resumed = listed(project, "resume", "--task", "noop")
    assert resumed == [{"task": "noop", "paused": False, "changed": True}]
    assert (project.status().blocked, list(control.paused_tasks(project.app))) == (0, ["nop"])


def test_throttles_are_listed_and_overridden(project):
    assert "No queue has a throttle." in project.watermarks("throttles").stdout
    declare_throttle(project)

    shown = project.watermarks("throttles", "crm", "--rate", "30/m", "--concurrency", "none").stdout

    assert "30/m      10/s, 2 at once  20" in shown
    assert "celery: throttle 'crm': 30/m, overridden until" in project.watermarks("status").stdout
    (cleared,) = listed(project, "throttles", "crm", "--clear")
    assert cleared["allowance"] == {"rate": 10, "concurrency": 2, "burst": 1}
    assert listed(project, "status")["throttles"] == [cleared]


def test_status_and_history_say_who_filled_a_queue_and_since_when(project):
    assert project.fill(tenant="acme") == 8

    status = project.watermarks("status").stdout
    (queue,) = listed(project, "status")["queues"]

    for remark in (
        "celery: backed up for ",
        "celery: holds noop (8)",
        "celery: for tenants acme (8)",
        "celery: refused 1 in 5 min; of noop (100%); for acme (100%); from web-1 (100%)",
    ):
        assert remark in status
    assert queue["tasks"] == [{"name": "noop", "depth": 8}]
    assert queue["tenants"] == [{"name": "acme", "depth": 8}]
    assert queue["refusal_rate"] > 0 == queue["oldest_lease_age"]
    assert sum(point["sent"] for point in listed(project, "history")["points"]) == 8
    assert "to now: episode" in project.watermarks("history", "--last", "2d").stdout


def test_check_fails_while_every_task_does(project):
    bury(project, *[project.noop.s()] * 5)
    result = project.watermarks("status", "--check")
    assert (result.exit_code, row_of(result)["STATE"]) == (2, "ok")
    assert "celery: its tasks keep failing" in result.stdout
