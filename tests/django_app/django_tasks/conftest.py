"""These tests need Django 6. `../test_without_django_tasks.py` is for Django 5.2."""

import json
from contextlib import closing, suppress

import django
import pytest
from celery import _state
from django.db import OperationalError, connections

from devtools.servers import HOST, RedisServer
from tests.support.ledger import Ledger
from tests.support.project import Project
from tests.support.waiting import wait_for

collect_ignore_glob = [] if django.VERSION >= (6, 0) else ["test_*.py"]

SETTINGS = "tests.django_app.django_tasks.settings"


@pytest.fixture
def make_site(make_site, settings, monkeypatch):
    from django_celery_watermarks.tasks import installation
    from tests.django_app.django_tasks.settings import TASKS

    def make(*args, **given):
        site = make_site(*args, **given)
        # As a project's app is, for its other threads.
        monkeypatch.setattr(_state, "default_app", site.app)
        installation.install()
        return site

    settings.TASKS = TASKS
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", SETTINGS)
    return make


def _flush_beside_a_relay(statements):
    """Django's `TRUNCATE` after each test can deadlock with the relay of a worker that lives on."""
    operations = connections["server"].ops

    def has_flushed():
        with suppress(OperationalError):
            type(operations).execute_sql_flush(operations, statements)
            return True

    wait_for(has_flushed)


@pytest.fixture(scope="module")
def fleet(django_db_setup, ledger_server, tmp_path_factory):
    """A Redis, and a prefork worker on the `server` database, for all of a module's tests."""
    from tests.django_app.fixtures import _ADDRESS

    databases = {
        alias: {key: connections[alias].settings_dict[key] for key in _ADDRESS}
        for alias in connections
    }
    site = {"databases": databases, "usual": "server", "watermarks": {"DATABASES": ["server"]}}
    with RedisServer() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_SITE", json.dumps(site))
        patch.setenv("DJANGO_SETTINGS_MODULE", SETTINGS)
        patch.setattr(connections["server"].ops, "execute_sql_flush", _flush_beside_a_relay)
        url = f"watermarks://{HOST}:{server.port}/0"
        options = {"delivery_limit": 2, "watermarks": {"full": {"hard": 1}}}
        description = {
            "install": False,
            "ledger_port": ledger_server.port,
            "task_modules": [],
            "settings": {
                "broker_url": url,
                "result_backend": url,
                "broker_transport_options": options,
                "worker_lost_wait": 0.1,
            },
        }
        ledger, directory = Ledger(ledger_server.port), tmp_path_factory.mktemp("fleet")
        with closing(Project(description, ledger, directory)) as project:
            project.worker_process = project.worker(pool="prefork")
            yield project


@pytest.fixture
def served(fleet, make_site):
    """A site whose tasks the fleet runs."""
    given = dict(fleet.description["settings"])
    yield make_site(options=given.pop("broker_transport_options"), **given)
    print(*fleet.worker_process.log().splitlines()[-40:], sep="\n")
