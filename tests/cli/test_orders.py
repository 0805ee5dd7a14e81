"""`set`, `pause` and `resume`."""

import json
import time

import pytest


@pytest.fixture
def project(make_project):
    return make_project({"*": {"soft": 2, "hard": 4}})


def answer(project, *arguments):
    return json.loads(project.watermarks(*arguments, "--json").stdout)


def test_set_overrides_lists_replaces_and_clears(project):
    project.fill()

    made = answer(project, "set", "cel*", "--hard", "1,000", "--hard-bytes", "1MB", "--for", "30m")

    assert made["limits"] == {"hard": 1000, "hard_bytes": 10**6}
    assert made["ends_at"] == pytest.approx(time.time() + 1800, abs=120)
    assert (made["queues"], project.status().hard) == (["celery"], 1000)
    assert "hard=1000, hard_bytes=1000000 on 'cel*' until" in project.watermarks("set").stdout
    assert "It replaces hard=1000" in project.watermarks("set", "cel*", "--hard", "none").stdout
    assert (project.status().hard, project.status().hard_bytes) == (None, None)
    assert answer(project, "set")[0]["ends_at"] == pytest.approx(time.time() + 3600, abs=120)
    assert "Removed the override" in project.watermarks("set", "cel*", "--clear").stdout
    assert (answer(project, "set"), project.status().hard) == ([], 4)


def test_clear_says_what_it_did(project, make_project):
    make_project({"old": {"hard": 1}}).fill("old")
    project.noop.delay()

    assert "Removed its stored limits" in project.watermarks("set", "old", "--clear").stdout
    assert answer(project, "set", "old", "--clear") == {"pattern": "old", "cleared": None}
    assert "in this app's settings" in project.watermarks("set", "*", "--clear").stdout
    assert project.status("old").hard == 4


def test_set_warns_of_a_pattern_that_matches_nothing(project):
    assert "No queue matches" in project.watermarks("set", "celry", "--no-enforce").stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("celery", "Give a limit"),
        ("--hard 1", "Name a queue"),
        ("celery --clear --hard 1", "takes no limits"),
        ("celery --hard lots", "a whole number"),
        ("celery --hard 1 --for soon", "is no duration"),
        ("celery --hard 1 --for 9999w", "at most ten years"),
    ],
)
def test_a_bad_set_changes_nothing(project, client, arguments, said):
    result = project.watermarks("set", *arguments.split())
    assert result.exit_code != 0
    assert said in result.stderr
    assert client.dbsize() == 0


def test_pause_and_resume(project):
    project.noop.apply_async(queue="mail")

    assert project.watermarks("pause", "mail", "nosuch").exit_code == 1
    assert not project.status("mail").paused
    assert project.watermarks("pause", "mail", "celery").stdout.count("Paused") == 2
    assert project.status("mail").paused
    assert answer(project, "resume", "mail") == [
        {"queue": "mail", "paused": False, "changed": True}
    ]
    assert "was not paused" in project.watermarks("resume", "mail").stdout


def test_orders_work_when_redis_is_out_of_memory(project, client):
    project.noop.delay()
    client.config_set("maxmemory", 1)
    for arguments in ("pause celery", "set * --hard 9", "status", "peek", "resume celery"):
        assert project.watermarks(*arguments.split()).exit_code == 0
    assert project.status().hard == 9
