"""`scheduled` and `peek`."""

import json
from datetime import datetime, timedelta, timezone

from kombu import Queue

from celery_watermarks import Mailbox
from tests.support.waiting import wait_for


def listed(project, *arguments):
    return json.loads(project.watermarks(*arguments, "--json").stdout)


def test_scheduled_lists_the_soonest_first_across_queues(make_project):
    project = make_project()
    assert project.watermarks("scheduled").stdout == "Nothing is scheduled.\n"
    eta = datetime(2999, 1, 2, 3, 4, 5, tzinfo=timezone.utc)
    late = project.add.apply_async((1, 2), eta=eta).id
    soon = project.noop.apply_async(eta=eta - timedelta(days=1), queue="mail").id
    project.noop.delay()

    tasks = listed(project, "scheduled")
    limited = project.watermarks("scheduled", "--limit", "1")

    assert [task["task_id"] for task in tasks] == [soon, late]
    assert (tasks[1]["due_at"], tasks[1]["args"]) == (eta.isoformat(), "(1, 2)")
    assert limited.stdout.splitlines()[1:] == [f"2999-01-01 03:04:05Z  noop  {soon}  mail   ()"]
    assert "Raise --limit" in limited.stderr
    assert listed(project, "scheduled", "-Q", "celery", "-Q", "celery") == tasks[1:]


def test_peek_lists_in_the_order_of_claims_and_claims_nothing(make_project):
    project = make_project()
    leased = project.noop.delay().id
    with project.app.connection() as connection:
        assert Queue("celery")(connection).get()
        later = project.noop.apply_async(countdown=600).id
        low = project.noop.apply_async(priority=5).id
        plain = project.add.delay(1, y=2).id
        control = project.noop.apply_async(control=True).id
        due = project.noop.apply_async(countdown=0.5, priority=9).id
        wait_for(lambda: project.status().ready == 4)

        messages = listed(project, "peek")

        assert [m["task_id"] for m in messages] == [control, plain, low, due, leased, later]
        assert [m["state"] for m in messages] == ["ready"] * 4 + ["leased", "scheduled"]
        assert [m["priority"] for m in messages[:3]] == ["control", 0, 5]
        assert [messages[1][name] for name in ("task", "args", "kwargs")] == [
            "add",
            "(1,)",
            "{'y': 2}",
        ]
        assert listed(project, "peek", "celery", "--state", "scheduled") == messages[-1:]
        assert plain in project.watermarks("peek", "--limit", "2").stdout.splitlines()[-1]
        assert (project.status().ready, project.status().leased) == (4, 1)


def test_peek_pages_through_a_mailbox_and_redacts(make_project):
    project = make_project()
    project.app.conf.watermarks_redact = lambda task, text: text.replace("4111", "****")
    for n in range(120):
        Mailbox(project.app, "orders").send({"card": "4111", "n": n})

    messages = listed(project, "peek", "mailbox:orders", "--limit", "500")

    assert [json.loads(m["args"]) for m in messages] == [
        {"card": "****", "n": n} for n in range(120)
    ]


def test_peek_tells_an_empty_queue_from_a_misspelt_one(make_project):
    project = make_project()
    assert project.watermarks("peek").stdout == "No messages.\n"
    misspelt = project.watermarks("peek", "celry")
    assert (misspelt.exit_code, "Did you mean 'celery'" in misspelt.stderr) == (1, True)
