import json
import signal

import pytest

from celery_watermarks import archives
from celery_watermarks.operations import control
from tests.support.burying import bury
from tests.support.waiting import wait_for

AWKWARD = ["with space", "{tag}:*?[a]", "-dash", "队列", "a\n\x1b[2Jb", "x" * 300]


@pytest.fixture
def project(make_project):
    return make_project({"*": {"soft": 2, "hard": 4}}, options={"node_name": "web-1"})


def row_of(result, name="celery"):
    headings, *rows = result.stdout.split("\n\n")[0].splitlines()
    cells = next(row for row in rows if row.startswith(name + " ")).split("  ")
    return dict(zip(headings.split(), filter(None, map(str.strip, cells)), strict=True))


def test_json_needs_no_worker(project):
    bury(project, project.noop.s())
    project.noop.apply_async(countdown=600)
    project.fill()

    (queue,) = json.loads(project.celery("watermarks", "status", "--json").stdout)["queues"]

    expected = {"name": "celery", "state": "saturated", "depth": 4, "soft": 2, "hard": 4}
    expected |= {"ready": 3, "leased": 0, "scheduled": 1, "dead": 1, "consumers": 0, "full_in": 0}
    assert {key: queue[key] for key in expected} == expected
    assert queue["bytes"] > 0
    assert queue["oldest_age"] > 0
    assert [producer["node"] for producer in queue["producers"]] == ["web-1"]


def test_the_table_has_bars_and_says_who_fills_a_queue(project):
    project.noop.delay()
    project.noop.delay()
    project.fill("full")
    control.pause(project.app, "full")
    control.override(project.app, "full", {"enforce": False}, 600)

    result = project.watermarks("status")

    shown = [row_of(result)[name] for name in ("STATE", "FILL", "DEPTH", "HARD", "CONSUMERS")]
    assert shown == ["soft", "[#####.....]", "2", "4", "0"]
    assert row_of(result, "full")["FILL"] == "[##########]"
    for remark in (
        "celery: no consumer",
        "celery: full in ",
        "celery: fed by web-1 (100%, ",
        "full: paused",
        "full: override enforce=False on 'full' until ",
        "full: not enforced",
    ):
        assert remark in result.stdout


def test_an_empty_redis_shows_the_configured_limits_and_stays_empty(project, client):
    row = row_of(project.watermarks("status"))
    assert (row["STATE"], row["FILL"], row["HARD"]) == ("ok", "[..........]", "4")
    assert client.dbsize() == 0


def test_awkward_names(project):
    for name in AWKWARD:
        project.noop.apply_async(queue=name, countdown=600)

    queues = json.loads(project.watermarks("status", "--json").stdout)["queues"]
    scheduled = json.loads(project.watermarks("scheduled", "--json").stdout)
    one = json.loads(project.watermarks("status", "--json", "-Q", AWKWARD[1]).stdout)["queues"]

    assert {queue["name"] for queue in queues if queue["depth"]} == set(AWKWARD)
    assert {task["queue"] for task in scheduled} == set(AWKWARD)
    assert [(queue["name"], queue["depth"]) for queue in one] == [(AWKWARD[1], 1)]
    for command, rows in (("status", 7), ("scheduled", 6)):
        text = project.watermarks(command, color=True).stdout
        assert "\x1b[2J" not in text
        assert len(text.split("\n\n")[0].splitlines()) == 1 + rows


def test_check_exits_by_the_worst_state(project, server):
    def check(*arguments):
        return project.watermarks("status", "--check", *arguments).exit_code

    codes = [check()]
    for _ in range(4):
        project.noop.delay()
        codes.append(check())

    assert codes == [0, 0, 1, 1, 2]
    assert (check("-Q", "mail"), project.watermarks("status").exit_code) == (0, 0)
    assert "no queue 'mail'" in project.watermarks("status", "-Q", "mail").stderr
    server.kill()
    assert check() == 3


def test_watch_follows_the_queue_through_an_outage(project, server):
    watch = project.start_celery("watermarks", "status", "--watch", "--interval=0.1", "--json")

    def latest():
        return json.loads(["{}", *watch.log().split("\n")][-2])

    project.noop.delay()
    wait_for(lambda: latest().get("queues", [{}])[0].get("depth") == 1)
    server.kill()
    wait_for(lambda: "unavailable" in latest().get("error", ""))
    server.start()
    wait_for(lambda: "queues" in latest())
    watch.popen.send_signal(signal.SIGINT)
    assert watch.popen.wait(60) == 0


class Archive:
    def __init__(self, counts):
        self.counts = counts


def test_dead_includes_the_archive_unless_that_is_down(project, monkeypatch, caplog):
    def dead(counts):
        monkeypatch.setattr(archives, "of", lambda app: Archive(counts))
        queues = json.loads(project.watermarks("status", "--json").stdout)["queues"]
        return {queue["name"]: (queue["dead"], queue["archived"]) for queue in queues}

    def fail():
        raise OSError("password=secret")

    bury(project, project.noop.s())

    assert dead(lambda: {"celery": 2, "gone": 1}) == {"celery": (3, 2), "gone": (1, 1)}
    assert dead(fail) == {"celery": (1, None)}
    assert "Cannot count the archived" in caplog.text
    assert "secret" not in caplog.text
