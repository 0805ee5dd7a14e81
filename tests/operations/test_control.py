import pytest

from celery_watermarks import ConfigurationError, Mailbox
from celery_watermarks.operations import control
from tests.support.waiting import wait_for


def marks(project, queue="celery"):
    status = project.status(queue)
    return status.soft, status.hard, status.ceiling


def test_an_override_changes_what_is_refused_until_it_is_cleared(make_project):
    project = make_project({"*": {"soft": 2, "hard": 3}})
    assert project.fill() == 3

    made = control.override(project.app, "celery", {"hard": 5}, 600)

    assert project.fill() == 2
    assert project.status().override == made
    assert control.overrides(project.app) == [made]
    assert control.clear_override(project.app, "celery") == "override"
    assert marks(project) == (2, 3, 6)
    assert project.status().override is None


def test_an_override_ends_with_no_process_to_end_it(make_project):
    project = make_project({"*": {"hard": 5}})
    project.noop.delay()
    control.override(project.app, "*", {"hard": 2}, 600)
    control.override(project.app, "celery", {"hard": 1}, 1)

    wait_for(lambda: project.status().hard == 2)

    assert project.fill() == 1
    assert [override.pattern for override in control.overrides(project.app)] == ["*"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"hard": 200}, (10, 200, 1000)),
        ({"hard": 4}, (4, 4, 20)),
        ({"hard": 0}, (None, 0, 0)),
        ({"hard": None}, (10, None, None)),
        ({"soft": 500}, (100, 100, 500)),
        ({"ceiling": 50}, (10, 100, 100)),
        ({"ceiling": None}, (10, 100, 200)),
        ({"enforce": False}, (10, 100, 500)),
    ],
)
def test_the_other_marks_follow(make_project, changes, expected):
    project = make_project({"celery": {"soft": 10, "hard": 100, "ceiling": 500}})
    project.noop.delay()
    control.override(project.app, "*", changes, 600)
    assert marks(project) == expected


def test_overrides_stack_and_reach_new_queues_but_no_mailbox(make_project):
    project = make_project({"*": {"hard": 1}})
    control.override(project.app, "*", {"soft": 2, "hard": 3}, 600)
    control.override(project.app, "mail-*", {"hard": 4}, 300)

    assert marks(project, "mail-new") == (2, 4, 8)
    assert (project.fill("mail-new"), project.fill("new")) == (4, 3)
    Mailbox(project.app, "inbox").send(b"")
    assert marks(project, "mailbox:inbox") == (None, None, None)


def test_an_override_outlasts_a_deploy_and_applies_to_its_limits(make_project):
    first = make_project({"*": {"soft": 1, "hard": 2}})
    first.noop.delay()
    control.override(first.app, "celery", {"hard": 9}, 600)

    second = make_project({"*": {"soft": 3, "hard": 4}})

    assert second.fill() == 8
    assert marks(first) == (3, 9, 18)


def test_an_operator_with_other_settings_writes_none_of_them(make_project):
    fleet = make_project({"*": {"soft": 1, "hard": 2}})
    fleet.noop.delay()
    laptop = make_project({"*": {"soft": 50, "hard": 99}}, task_queues=[{"name": "new"}])

    control.override(laptop.app, "celery", {"hard": 3}, 600)
    control.pause(laptop.app, "new")

    assert (marks(fleet), marks(fleet, "new")) == ((1, 3, 6), (1, 2, 4))


def test_clear_removes_a_stored_pattern_that_the_app_does_not_set(make_project):
    make_project({"*": {"hard": 2}, "old": {"hard": 1}}).fill("old")
    project = make_project({"*": {"hard": 2}})

    assert control.clear_override(project.app, "*") is None
    assert control.clear_override(project.app, "old") == "pattern"
    assert control.clear_override(project.app, "old") is None
    assert project.fill("old") == 1


@pytest.mark.parametrize(
    ("limits", "seconds", "said"),
    [
        ({"hrad": 1}, 60, "Did you mean 'hard'"),
        ({"hard": -1}, 60, "a whole number"),
        ({"soft": 11}, 60, r"soft \(11\) is above hard \(10\)"),
        ({"ceiling_bytes": 9}, 60, "without hard_bytes"),
        ({}, 60, "Give a limit"),
        ({"hard": 1}, 0, "at least 1"),
    ],
)
def test_an_impossible_override_is_refused(make_project, limits, seconds, said):
    project = make_project({"*": {"hard": 10}})
    with pytest.raises(ConfigurationError, match=said):
        control.override(project.app, "celery", limits, seconds)
    assert control.overrides(project.app) == []


def test_a_paused_queue_takes_sends_and_runs_only_control_tasks(make_project):
    project = make_project()
    project.worker()
    assert [control.pause(project.app, "celery") for _ in range(2)] == [True, False]

    held = [project.add.delay(n, n) for n in range(3)]
    assert project.add.apply_async((5, 5), control=True).get(60) == 10

    status = project.status()
    assert (status.paused, status.ready, status.consumers) == (True, 3, 1)
    assert [control.resume(project.app, "celery") for _ in range(2)] == [True, False]
    assert [result.get(60) for result in held] == [0, 2, 4]


def test_resuming_wakes_consumers_that_no_send_would(make_project, client):
    project = make_project()
    control.pause(project.app, "celery")
    project.noop.delay()
    with client.pubsub() as listener:
        listener.psubscribe("*:meta")
        assert listener.get_message(timeout=60)["type"] == "psubscribe"
        control.resume(project.app, "celery")
        assert listener.get_message(timeout=60)["type"] == "pmessage"


def test_a_misspelt_queue_is_not_paused(make_project):
    with pytest.raises(ConfigurationError, match="Did you mean 'celery'"):
        control.pause(make_project().app, "celry")
