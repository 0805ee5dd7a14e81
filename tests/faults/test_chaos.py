"""`tox -e chaos`, cut short: each fault still comes at least once."""

import subprocess
import sys

import pytest

from devtools import REPOSITORY

pytestmark = pytest.mark.timeout(600)


def chaos(tmp_path, monkeypatch, *options):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "devtools.chaos", "--tasks=2000", "--pause=0.5", *options]
    done = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True)
    rows = (line.replace(",", "").rsplit(maxsplit=1) for line in done.stdout.splitlines()[1:])
    return done.returncode, {name: int(figure) for name, figure in rows}


@pytest.mark.long
def test_nothing_is_lost_and_flow_control_holds(tmp_path, monkeypatch):
    code, figures = chaos(tmp_path, monkeypatch, "--only=watermarks")

    assert (code, figures["lost"]) == (0, 0)
    assert figures["accepted"] == figures["completed"] + figures["buried"] > 1900
    assert all(figures[name] for name in ("buried", "with a tenant", "ordered", "throttled leases"))


@pytest.mark.long
def test_a_broken_sweep_is_caught(tmp_path, monkeypatch):
    code, figures = chaos(tmp_path, monkeypatch, "--only=watermarks", "--break-sweep")

    assert code == 1
    assert figures["lost"] > 0


@pytest.mark.long
def test_a_slot_that_is_never_freed_is_caught(tmp_path, monkeypatch):
    code, figures = chaos(tmp_path, monkeypatch, "--only=watermarks", "--break-slots")

    assert code == 1
    assert figures["left over"] > 0


@pytest.mark.long
def test_each_check_of_flow_control_fails_without_it(tmp_path, monkeypatch):
    code, figures = chaos(tmp_path, monkeypatch, "--only=watermarks", "--without-flow")

    assert (code, figures["lost"]) == (1, 0)
    assert all(figures[name] for name in ("wrong tenant", "out of order", "over the limit"))
