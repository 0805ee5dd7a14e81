"""What each release stored still opens, and drains."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from devtools.servers import HOST
from tests.release.storing import STORED, TRACEBACK
from tests.support.forking import run_python
from tests.support.project import Process
from tests.support.waiting import wait_for

CELERY = ["-m", "celery", "-A", "tests.release.site"]
OPENING = """
import json
from tests.release.site import app, mailbox, note
from django.core.management import call_command
call_command("migrate", verbosity=0)
[mail] = mailbox.pull()
app.send_task("note", ["by topic"], exchange="topics", routing_key="a.b")
print(json.dumps([
    mail.payload,
    mailbox.send("again", idempotency_key="hook") == mail.cursor,
    note.apply_async(["keyed again"], idempotency_key="key").duplicate,
]))
"""
TRACEBACKS = """
import json
from tests.release.site import app
from celery_watermarks.dead_letters import Selection, select
print(json.dumps([letter.traceback for letter in select(app, Selection())]))
"""
EXPECTED = {
    *("control", "ready", "low priority", "pickled", "keyed", "chain", "chain goes on", "due"),
    *("leased", "redelivered", "paused", "by topic", "archived letter", "letter in Redis"),
    *("delivered row", "pending row", "paced row"),
}


@pytest.mark.parametrize("release", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_it_opens_and_drains(release, server, tmp_path):
    server.kill()
    shutil.copy(release / "dump.rdb", server.directory)
    server.start()
    database, notes = tmp_path / "database", tmp_path / "database.notes"
    with closing(sqlite3.connect(database)) as opened:
        opened.executescript((release / "database.sql").read_text())
    notes.touch()
    where = {"STORED_URL": f"watermarks://{HOST}:{server.port}/0", "STORED_DATABASE": str(database)}
    environment = {**os.environ, **where}

    def python(*arguments):
        ran = run_python(arguments, environment)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    def watermarks(*arguments):
        return python(*CELERY, "watermarks", *arguments, "--json")

    def queues():
        return {queue["name"]: queue for queue in watermarks("status")["queues"]}

    assert python("-c", OPENING) == [{"order": 1}, True, True]
    before = queues()
    assert [before["celery"][name] for name in ("soft", "hard", "leased", "dead")] == [
        50,
        100,
        1,
        2,
    ]
    assert (before["paused"]["paused"], before["full"]["hard"]) == (True, 0)

    expected = EXPECTED
    if release.name != "0.1.0":
        expected = EXPECTED | {"parked"}
        assert TRACEBACK in python("-c", TRACEBACKS)
    if release.name not in ("0.1.0", "0.2.0"):
        expected |= {"ordered 1", "ordered 2", "throttled 1", "throttled 2", "merged"}
        expected |= {"of a paused task"}
        assert [before["flow"][name] for name in ("blocked", "leased")] == [3, 1]
        assert before["flow"]["tenants"] == [{"name": "acme", "depth": 2}]
        watermarks("resume", "--task", "note_once")

    assert len(watermarks("dead", "list", "--text", "LETTER note", "--tenant", "")) == 2
    assert watermarks("dead", "replay", "--all", "--yes")["replayed"] == 2
    watermarks("resume", "paused")
    watermarks("set", "full", "--hard", "5")
    command = [*CELERY, "worker", "-Psolo", "-Qcelery,paused,full,bound,flow", "--without-mingle"]
    worker = Process("worker", command, environment, tmp_path)
    try:
        wait_for(lambda: set(notes.read_text().splitlines()) >= expected, describe=notes.read_text)
        wait_for(lambda: queues()["celery"]["depth"] == 1)
    finally:
        worker.kill()

    assert sorted(notes.read_text().splitlines()) == sorted(expected)
    assert [task["args"] for task in watermarks("scheduled")] == ["['far off']"]
