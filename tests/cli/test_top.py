import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import sys
import termios

import pytest
from rich.console import Console

from celery_watermarks.cli.commands import top
from devtools import REPOSITORY
from devtools.processes import end, spawn
from tests.support import app as app_module
from tests.support.waiting import wait_for

AWKWARD = "[red]队列\x1b[2J" + "x" * 200


@pytest.fixture
def project(make_project):
    project = make_project({"*": {"soft": 2, "hard": 5}})
    project.app.send_task(AWKWARD, queue=AWKWARD, tenant=AWKWARD[:50])
    project.fill("zealous")
    return project


@pytest.mark.parametrize("by", ["queue", "task", "tenant"])
def test_each_view_fits_a_terminal_and_shows_names_as_text(project, by):
    for width, height in ((40, 8), (80, 24), (160, 50)):
        console = Console(width=width, color_system=None)
        lines = console.render_lines(top._draw(project.app, None, by, width, height), pad=False)
        text = ["".join(segment.text for segment in line) for line in lines]

        assert len(text) <= height
        assert "DEPTH" in text[2]
        assert "\x1b" not in "".join(text)
        assert height == 8 or "[red]队列\\x1b[2J" in "".join(text)


def test_without_a_terminal_it_prints_once_with_trouble_first(project):
    rows = project.watermarks("top").stdout.splitlines()
    tenants = json.loads(project.watermarks("top", "--by", "tenant", "--json").stdout)

    assert "3 queues: 1 saturated" in rows[0]
    assert rows[3].split()[:2] == ["zealous", "saturated"]
    assert [(one["name"], one["depth"]) for one in tenants] == [(AWKWARD[:50], 1)]


@pytest.mark.heavy
def test_in_a_terminal_it_goes_on_through_an_outage(project, server):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "celery", "-A", app_module.__name__, "watermarks", "top"]
    environment = {**project.environment, "TERM": "xterm"}
    process = spawn([*command, "--interval=0.1"], cwd=REPOSITORY, env=environment, stdout=theirs)

    def wait_to_see(pattern):
        seen = bytearray()

        def is_seen():
            while select.select([ours], [], [], 0)[0]:
                seen.extend(os.read(ours, 65536))
            return re.search(pattern, seen)

        wait_for(is_seen, describe=lambda: seen[-2000:])

    try:
        wait_to_see(rb"zealous.+saturated")
        server.kill()
        wait_to_see(rb"unavailable")
        server.start()
        wait_to_see(rb"QUEUE")
        process.send_signal(signal.SIGINT)
        wait_to_see(rb"\x1b\[\?1049l")
        assert process.wait(60) == 0
    finally:
        end(process)
        os.close(ours)
        os.close(theirs)
