import json
from contextlib import ExitStack

import pytest
from celery import Celery
from kombu import Queue

from celery_watermarks.operations import control
from devtools.servers import HOST, RedisServer


@pytest.fixture
def server():
    """As on a managed service, CONFIG is not for the app's user."""
    user = ("--user", "app", "on", "nopass", "~*", "&*", "+@all", "-config")
    with RedisServer("--appendonly", "yes", "--appendfsync", "no", *user) as server:
        yield server


@pytest.fixture
def broker_url(server):
    return f"watermarks://app:any@{HOST}:{server.port}/0"


def findings(project, check):
    report = json.loads(project.watermarks("doctor", "--json").stdout)
    assert all(finding["remedy"] for finding in report["findings"])
    return [(f["level"], f["problem"]) for f in report["findings"] if f["check"] == check]


def assert_finds(project, check, level, *words):
    ((found_level, problem),) = findings(project, check)
    assert found_level == level
    assert [word for word in words if word not in problem] == []


def test_a_sound_setup_passes_and_a_flaw_sets_the_exit_code(make_project, client):
    project = make_project({"*": {"hard": 10}})
    with project.app.connection() as connection, connection.Consumer([Queue("celery")]):
        sound = project.watermarks("doctor", "--strict")
        client.config_set("maxmemory-policy", "volatile-lru")
        codes = [project.watermarks("doctor", *flag).exit_code for flag in ([], ["--strict"])]
        client.config_set("maxmemory-policy", "allkeys-lru")
        flawed = project.watermarks("doctor")

    assert [line.split()[0] for line in sound.stdout.splitlines()] == ["ok"] * 12
    assert [sound.exit_code, *codes, flawed.exit_code] == [0, 0, 1, 1]
    assert flawed.stdout.startswith("error    eviction")
    assert "Remedy: Set maxmemory-policy to noeviction" in flawed.stdout


def test_no_persistence(make_project, client):
    client.config_set("appendonly", "no")
    assert_finds(make_project(), "persistence", "error", "no append-only file")


@pytest.mark.parametrize(
    ("watermarks", "level", "words"),
    [
        ({"*": {"hard_bytes": "30MB"}}, "error", ["'celery', 'mail'", "60 MB", "50 MB"]),
        ({"unused-*": {"hard_bytes": "1GB"}}, "error", ["'unused-*'"]),
        ({"mail": {"hard_bytes": "30MB"}}, "warning", ["ceilings", "60 MB"]),
        ({"mail": {"hard": 5000}}, "warning", ["'mail'"]),
    ],
)
def test_marks_that_exceed_memory(make_project, client, watermarks, level, words):
    project = make_project(watermarks)
    project.noop.apply_async(("x" * 10_000,), queue="mail")
    client.config_set("maxmemory", 50_000_000)
    assert_finds(project, "memory", level, *words)


def test_without_maxmemory_the_machine_is_the_limit(make_project):
    assert_finds(make_project({"*": {"hard_bytes": "10TB"}}), "memory", "error", "no maxmemory")


def test_without_info_it_says_what_it_could_not_check(make_project, client):
    client.execute_command("ACL", "SETUSER", "app", "-info")
    assert_finds(make_project(), "eviction", "warning", "Cannot read maxmemory-policy")


def test_early_acks(make_project):
    assert_finds(make_project(install=False), "acks", "warning", "acks_late is off for add")
    assert_finds(make_project(task_reject_on_worker_lost=False), "acks", "warning", "worker_lost")
    project = make_project()
    project.app.task(name="hasty", acks_late=False, shared=False)(findings)
    assert_finds(project, "acks", "warning", "off for hasty.")


def test_a_queue_with_no_consumer(make_project):
    project = make_project()
    assert_finds(project, "consumers", "warning", "'celery'", "nothing is ready")
    with ExitStack() as stack:
        connection = stack.enter_context(project.app.connection())
        stack.enter_context(connection.Consumer([Queue("celery")]))
        project.noop.apply_async(queue="mail")
        assert_finds(project, "consumers", "error", "'mail' (1 ready)")
        control.pause(project.app, "mail")
        assert_finds(project, "consumers", "warning", "paused 'mail'")


def test_messages_in_stock_keys(make_project, server):
    with Celery(broker=f"redis://{HOST}:{server.port}/0", set_as_current=False) as stock:
        for priority in (0, 9):
            stock.send_task("noop", priority=priority)
    assert_finds(make_project(), "stock_keys", "error", "2 for 'celery'")


def test_producers_that_disagree(make_project):
    def start(hard):
        project = make_project({"*": {"hard": hard}}, options={"node_name": next(processes)})
        project.noop.delay()
        return project

    processes = iter("abc")
    old, new = start(10), start(20)
    assert_finds(old, "limits", "warning", "Redis has (hard=20)", "have (hard=10)")
    assert_finds(new, "limits", "note", "from (hard=10) to (hard=20)")
    assert_finds(start(10), "limits", "warning", "disagree on '*'", "(hard=20) on ")
