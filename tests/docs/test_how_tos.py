"""Follows each how-to with its own files and commands, on a real Redis with real workers."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
import yaml
from celery import Celery
from click.testing import CliRunner

from celery_watermarks.cli import watermarks
from devtools import REPOSITORY
from devtools.servers import HOST, RedisServer, free_port
from tests.support.forking import run_python
from tests.support.project import Process
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for


class Reader:
    """Saves a page's files in `directory`, and runs its commands there."""

    def __init__(self, name, server, directory):
        page = (REPOSITORY / "docs" / name).read_text()
        self.page = page.replace("localhost:6379", f"{HOST}:{server.port}")
        self.directory = directory
        self.started = []
        url = f"watermarks://{HOST}:{server.port}/0"
        self._onlooker = SimpleNamespace(app=Celery(broker=url, set_as_current=False))
        self._environment = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "C_FORCE_ROOT": "1",
        }
        (directory / "shop.py").write_text("\n".join(self.blocks("python")))
        for block in self.blocks("py"):
            if named := re.match(r"# (\w+\.py)\n", block):
                (directory / named[1]).write_text(block)

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.page, re.MULTILINE | re.DOTALL)

    def command(self, words):
        """The page's first command that has these words."""
        lines = "".join(self.blocks("sh")).splitlines() + re.findall(r"^\$ (.+)", self.page, re.M)
        return next(line for line in lines if words in line)

    def shell(self, command, *, code=0, answer=""):
        # A fork starts several times as fast, but has no input and no shell.
        if command.startswith("celery ") and not answer and ">" not in command:
            ran = run_python(["-m", *shlex.split(command)], self._environment, self.directory)
        else:
            ran = subprocess.run(
                command,
                shell=True,
                cwd=self.directory,
                env=self._environment,
                input=answer,
                capture_output=True,
                text=True,
                timeout=PATIENCE,
            )
        assert ran.returncode == code, ran.stdout + ran.stderr
        return ran.stdout

    def run(self, words, **options):
        return self.shell(self.command(words), **options)

    def start(self, words, more=""):
        program, *rest = shlex.split(f"{self.command(words)} {more}", comments=True)
        arguments = {"celery": ["-m", "celery"], "python": []}[program] + rest
        name, directory = f"process{len(self.started)}", self.directory
        self.started.append(Process(name, arguments, self._environment, directory, cwd=directory))
        return self.started[-1]

    def edit(self, old, new):
        shop = self.directory / "shop.py"
        assert old in shop.read_text()
        shop.write_text(shop.read_text().replace(old, new))

    def queue(self, name):
        """Asked in this process, since tests poll it."""
        status = CliRunner().invoke(watermarks, ["status", "--json"], obj=self._onlooker)
        queues = json.loads(status.stdout)["queues"]
        return next((queue for queue in queues if queue["name"] == name), {"depth": 0, "dead": 0})


@pytest.fixture
def follow(server, tmp_path):
    readers = []

    def open_page(name):
        readers.append(Reader(name, server, tmp_path))
        return readers[-1]

    yield open_page
    for reader in readers:
        for process in reader.started:
            process.kill()


def wait_for_log(process, text, times=1):
    wait_for(lambda: process.log().count(text) >= times, describe=process.log)


@pytest.mark.parametrize("rows", [500, long(2000)])
def test_a_bulk_import(follow, rows):
    reader = follow("bulk-import.md")
    urgent, importer = reader.start("-Q celery"), reader.start("-Q imports")
    reader.shell(reader.command("seq ").replace(" 2000 ", f" {rows} "))
    wait_for(lambda: reader.queue("imports").get("consumers"), describe=importer.log)
    reader.run("pause imports")
    script = reader.start("run_import.py")
    wait_for(lambda: reader.queue("imports")["depth"] >= 150)

    reader.run("call send_receipt")
    wait_for_log(urgent, "receipt for order 42")
    assert "imports: paused" in reader.run("status")
    assert reader.queue("imports")["depth"] <= 200

    script.kill()
    reader.run("resume imports")
    assert reader.run("run_import.py") == f"Sent {rows} rows.\n"
    wait_for(lambda: len(set(re.findall(r"imported \S+com", importer.log()))) == rows)
    assert reader.queue("imports")["counters"]["accepted"] <= rows + 50


@pytest.mark.long
def test_a_bulk_import_on_one_worker(follow):
    reader = follow("bulk-import.md")
    reader.edit("install(app)\n", "install(app)\n" + reader.blocks("py")[-1])
    (reader.directory / "customers.txt").write_text("someone@example.com\n" * 50)
    reader.run("run_import.py")
    reader.shell("python -c 'import shop; [shop.send_receipt.delay(n) for n in range(20)]'")

    worker = reader.start("-Q celery", "-Q celery,imports --concurrency 1 --prefetch-multiplier 1")

    wait_for_log(worker, "imported", 50)
    assert worker.log().rindex("receipt for order") < worker.log().index("imported")


def test_a_nightly_job_whose_worker_dies(follow):
    reader = follow("nightly-job.md")
    reader.edit('{"watermarks":', '{"lease_seconds": 2, "watermarks":')
    first = reader.start("-Q nightly")
    reader.run("call invoice_everyone")
    wait_for(lambda: reader.queue("invoices")["depth"] >= 150)

    first.kill()
    reader.start("-Q nightly")
    invoices = reader.start("-Q invoices")
    wait_for_log(invoices, "invoice of", 500)

    reader.edit("crontab(hour=2, minute=0)", "2")
    reader.start("shop beat")
    wait_for(lambda: reader.queue("nightly")["counters"].get("acknowledged", 0) >= 2)
    assert reader.queue("invoices")["counters"]["accepted"] == 500
    assert "invoice" not in reader.run("dead list")


@pytest.mark.long
def test_a_nightly_job_that_found_no_room_is_replayed(follow):
    reader = follow("nightly-job.md")
    reader.edit("feed, install\n", "feed, install\nfrom functools import partial\n")
    reader.edit("install(app)\n", "install(app)\nfeed = partial(feed, timeout=1)\n")
    hasty = reader.start("-Q nightly")
    reader.run("call invoice_everyone")
    wait_for(lambda: reader.queue("nightly")["dead"])
    assert "QueueSaturated" in reader.run("dead list")
    hasty.kill()
    reader.edit("feed = partial(feed, timeout=1)\n", "")

    reader.start("-Q nightly")
    invoices = reader.start("-Q invoices")
    reader.shell("celery -A shop watermarks dead replay --all --yes")

    wait_for_log(invoices, "invoice of", 500)
    assert reader.queue("invoices")["counters"]["accepted"] == 500


def test_a_bad_deploy(follow):
    reader = follow("bad-deploy.md")
    reader.run("python shop.py")
    bad = reader.start("shop worker")
    wait_for(lambda: reader.queue("celery")["dead"] == 3)
    assert reader.run("dead list").count("failed  KeyError: 'e-mail'") == 3

    reader.run("pause")
    reader.run("--hard 50000")
    reader.run("python shop.py")
    assert "Traceback" in reader.run("dead show")
    assert "paused" in reader.run("doctor", code=1)  # this Redis keeps no data, which is an error
    queue = reader.queue("celery")
    assert (queue["ready"], queue["dead"], queue["hard"]) == (3, 3, 50_000)

    bad.stop()
    reader.edit("e-mail", "email")
    good = reader.start("shop worker")
    reader.run("resume")
    wait_for_log(good, "receipt for", 3)

    assert reader.run("--dry-run") == "Would replay 3 dead letters.\n"
    replay = reader.command("--dry-run").removesuffix(" --dry-run")
    assert f"\n{replay}\n" in reader.page
    assert "Replayed 3 of 3" in reader.shell(replay, answer="y\n")
    wait_for_log(good, "receipt for", 6)
    reader.run("--clear")
    queue = reader.queue("celery")
    assert (queue["dead"], queue["hard"]) == (0, 10_000)


class TestProduction:
    @pytest.fixture
    def server(self):
        page = (REPOSITORY / "docs" / "production.md").read_text()
        settings = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
        with RedisServer(*re.sub(r"(?m)^(?=\w)", "--", settings).split()) as server:
            yield server

    def test_going_there(self, follow):
        reader = follow("production.md")
        checkout = "python -c 'import shop; print(*shop.checkout(42))'"
        worker = reader.start("shop worker")
        wait_for_log(worker, "Off: none.")
        assert reader.shell(checkout) == "202 {}\n"
        wait_for_log(worker, "receipt for order 42")
        reader.run("doctor --strict")

        reader.run("--print alerts")
        assert yaml.safe_load((reader.directory / "watermarks.yml").read_text())["groups"]
        port = free_port()
        wait_for_log(reader.start("--port 9819", f"--port {port}"), str(port))
        with urlopen(f"http://{HOST}:{port}/metrics", timeout=PATIENCE) as scrape:
            assert "celery_watermarks_up 1" in scrape.read().decode()

        reader.run("--hard 0")
        assert reader.shell(checkout).startswith("503 {'Retry-After': '")
        reader.run("--check", code=2)
        reader.run("--clear")
        reader.run("--check")
        assert reader.shell(checkout) == "202 {}\n"
