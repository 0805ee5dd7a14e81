"""Follows docs/django-tasks.md in a new project, which has no Celery app of its own."""

import os
import re
from contextlib import ExitStack

import pytest

from devtools import REPOSITORY
from devtools.servers import HOST
from tests.support.forking import kill_group, run_python
from tests.support.project import Process
from tests.support.tiers import long

PAGE = (REPOSITORY / "docs" / "django-tasks.md").read_text()
BLOCKS = re.findall(r"^```py\n(?:# (shop/\S+)\n)?(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)

_READ_RESULTS = """
import asyncio
from shop.tasks import sync_contact
from tests.support.waiting import wait_for

for result in (now, on_commit, asyncio.run(sync_contact.aenqueue("acme", 7))):
    wait_for(lambda result=result: result.refresh() or result.is_finished, describe=result.__repr__)
    print(result.return_value, result.attempts, result.started_at <= result.finished_at)
"""
_IN_THE_DATABASE = """
INSTALLED_APPS += ["django_celery_results"]
CELERY_RESULT_BACKEND = "django-db"
"""


class Shop:
    def __init__(self, directory, port):
        self.directory = directory
        self.environment = {**os.environ, "DJANGO_SETTINGS_MODULE": "shop.settings"}
        self.environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY)])
        )
        bare = {k: v for k, v in self.environment.items() if k != "DJANGO_SETTINGS_MODULE"}
        run_python(
            ["-m", "django", "startproject", "shop", "."], bare, directory
        ).check_returncode()
        for name, text in BLOCKS:
            if name:
                self.add(name, text.replace("localhost:6379", f"{HOST}:{port}"))

    def add(self, name, text):
        with (self.directory / name).open("a") as file:
            file.write(f"\n{text}")

    def manage(self, *arguments):
        return run_python(["-m", "django", *arguments], self.environment, self.directory)


@pytest.fixture
def shop(tmp_path, server):
    return Shop(tmp_path, server.port)


@pytest.mark.parametrize("more", ["", long(_IN_THE_DATABASE)], ids=["redis", "django-db"])
def test_the_page_is_enough(shop, more):
    shop.add("shop/settings.py", more)
    assert "celery -A django_celery_watermarks worker" in PAGE
    command = ["-m", "celery", "-A", "django_celery_watermarks", "worker", "--concurrency=1"]
    [enqueue] = [text for name, text in BLOCKS if not name]

    migrated = shop.manage("migrate")
    assert (migrated.returncode, migrated.stderr) == (0, "")
    with ExitStack() as stack:
        worker = Process("worker", command, shop.environment, shop.directory, shop.directory)
        stack.callback(kill_group, worker.popen)
        ran = shop.manage("shell", "--no-imports", "-c", enqueue + _READ_RESULTS)

    assert ran.stdout.splitlines() == [
        "Sent the receipt for order 41 1 True",
        "Sent the receipt for order 42 1 True",
        "Synced contact 7 at attempt 1 1 True",
    ], ran.stderr + worker.log()


def test_a_celery_app_that_loads_late_and_a_missing_app_are_named(shop):
    shop.add("shop/tasks.py", "from celery import Celery\napp = Celery('shop')")
    shop.add("shop/urls.py", "import shop.tasks")
    assert "watermarks.W010" in shop.manage("check").stderr

    shop.add("shop/settings.py", "INSTALLED_APPS.remove('django_celery_watermarks')")
    start = "from shop.tasks import send_receipt; from django.core.checks import run_checks; "
    ran = shop.manage("shell", "-c", f"{start}print(run_checks()); send_receipt.enqueue(1)")
    assert "watermarks.E008" in ran.stdout
    assert "ConfigurationError: The task backend needs its app" in ran.stderr
