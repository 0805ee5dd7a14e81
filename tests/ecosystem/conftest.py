"""These packages patch Celery, so they are imported only in the processes that a test starts."""

import json
import os
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest

from devtools import REPOSITORY
from tests.support.waiting import PATIENCE

SETTINGS = "tests.ecosystem.settings"


@pytest.fixture(scope="session")
def migrated_database(tmp_path_factory):
    file = tmp_path_factory.mktemp("ecosystem") / "site.sqlite3"
    subprocess.run(
        [sys.executable, "-m", "django", "migrate", "--skip-checks", f"--settings={SETTINGS}"],
        cwd=REPOSITORY,
        env={**os.environ, "TEST_SQLITE_FILE": str(file)},
        check=True,
    )
    return file


@pytest.fixture
def make_site(make_project, migrated_database, monkeypatch, tmp_path):
    """A project whose processes, but not this one, are Django's."""

    def make(*arguments, **settings):
        project = make_project(*arguments, **settings)
        monkeypatch.setenv("TEST_SQLITE_FILE", str(shutil.copy(migrated_database, tmp_path)))
        monkeypatch.setenv("DJANGO_SETTINGS_MODULE", SETTINGS)
        return project

    return make


@pytest.fixture
def script():
    """`script(site, source)` runs it with `app` and `tasks` at hand, and returns its `answer`."""
    start = "import django, json; django.setup(); from tests.support.app import app\n"
    start += "tasks, answer = app.tasks, None\n"

    def script(site, source):
        process = site.start("-c", f"{start}{dedent(source)}\nprint('ANSWER', json.dumps(answer))")
        assert process.popen.wait(PATIENCE) == 0, process.log()
        return json.loads(process.log().partition("ANSWER")[2].splitlines()[0])

    return script
