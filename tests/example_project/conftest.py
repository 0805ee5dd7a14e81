"""The shop runs only in processes of its own, so these tests never set Django up."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from devtools import REPOSITORY
from devtools.databases import PostgresServer
from devtools.servers import RedisServer
from tests.support.project import Process
from tests.support.waiting import PATIENCE

MANAGE = "example_project/manage.py"


class Shop:
    def __init__(self, directory, stack, **environment):
        self._directory = directory
        self._stack = stack
        self._numbers = itertools.count()
        self.environment = {**os.environ, **environment}
        self.environment["SHOP_DATABASE"] = str(directory / "shop.sqlite3")

    def manage(self, *arguments):
        done = subprocess.run(
            [sys.executable, MANAGE, *arguments],
            cwd=REPOSITORY,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def start(self, *arguments):
        process = Process(str(next(self._numbers)), arguments, self.environment, self._directory)
        self._stack.callback(process.kill)
        return process

    def start_command(self, *arguments):
        return self.start(MANAGE, *arguments)

    def start_worker(self, *arguments):
        quiet = ("--without-mingle", "--without-gossip", "--without-heartbeat")
        return self.start("-m", "celery", "-A", "example_project", "worker", *quiet, *arguments)


@pytest.fixture
def server():
    with RedisServer("--appendonly", "yes", "--appendfsync", "always") as server:
        yield server


@pytest.fixture
def make_shop(broker_url, tmp_path):
    """With no `database`, the shop has its own settings, as a user first meets it."""
    with ExitStack() as stack:

        def make(database=None):
            environment = {"SHOP_BROKER_URL": broker_url}
            if database:
                environment["DJANGO_SETTINGS_MODULE"] = "tests.example_project.settings"
            if database == "postgresql":
                postgres = stack.enter_context(PostgresServer("-F"))
                environment["TEST_DATABASE_SETTINGS"] = json.dumps(postgres.settings)
            shop = Shop(tmp_path, stack, **environment)
            shop.manage("migrate")
            return shop

        yield make
