import json
import re
import subprocess
import sys

import pytest

from devtools import REPOSITORY
from devtools.processes import end, spawn
from devtools.servers import HOST
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
# Other tests follow these pages step by step, which runs their samples too.
FOLLOWED = {"bad-deploy", "bulk-import", "nightly-job", "production", "quickstart"}


def samples(page):
    """A block marked `py` is a fragment, and one marked `python` continues the page's program."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def write_program(page, path, server):
    path.write_text("\n".join(samples(page)).replace("localhost:6379", f"{HOST}:{server.port}"))


def python(*arguments, cwd):
    command = [sys.executable, *arguments]
    ran = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stderr + ran.stdout


@pytest.mark.parametrize(
    "page",
    [long(page) if page.stem in FOLLOWED else page for page in PAGES if samples(page)],
    ids=lambda page: page.name,
)
def test_the_samples_run(page, server, tmp_path):
    write_program(page, tmp_path / "sample.py", server)
    has_tests = "\ndef test_" in "\n".join(samples(page))

    python(*(["-m", "pytest"] if has_tests else []), "sample.py", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_fragments_are_python(page):
    for fragment in re.findall(r"^```py\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        assert compile(fragment, page.name, "exec", flags=0x2000)  # allows a top-level await


def test_the_quickstart_goes_as_it_says(server, tmp_path):
    page = REPOSITORY / "docs" / "quickstart.md"
    write_program(page, tmp_path / "shop.py", server)
    celery = ["-m", "celery", "-A", "shop"]

    assert f"$ python shop.py\n{python('shop.py', cwd=tmp_path)}```" in page.read_text()
    assert "saturated" in python(*celery, "watermarks", "status", cwd=tmp_path)
    with (tmp_path / "log").open("wb") as log:
        worker = spawn([sys.executable, *celery, "worker", "-c2"], cwd=tmp_path, stderr=log)
    try:
        wait_for(lambda: (tmp_path / "log").read_text().count("receipt for order") == 100)
    finally:
        end(worker)


def test_a_new_django_project_is_set_up_as_the_page_says(server, tmp_path, monkeypatch):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)
    page = (REPOSITORY / "docs" / "django.md").read_text()
    python("-m", "django", "startproject", "shop", ".", cwd=tmp_path)
    for name, text in re.findall(
        r"^```py\n# (shop/\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL
    ):
        with (tmp_path / name).open("a") as file:
            file.write(text.replace("localhost:6379", f"{HOST}:{server.port}"))
    send = "from shop import celery_app; celery_app.send_task('issue_receipt', outbox=True)"

    python("manage.py", "migrate", cwd=tmp_path)
    python("manage.py", "shell", "-c", send, cwd=tmp_path)
    python("manage.py", "watermarks_relay", "--once", cwd=tmp_path)

    status = python("-m", "celery", "-A", "shop", "watermarks", "status", "--json", cwd=tmp_path)
    [queue] = json.loads(status)["queues"]
    assert (queue["depth"], queue["hard"]) == (1, 10_000)


@pytest.mark.parametrize("arguments", [["--help"], ["6400", "6401"]], ids=" ".join)
def test_the_redis_script_takes_only_a_port(arguments):
    command = [REPOSITORY / "scripts" / "redis", *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    assert ran.returncode == 2
    assert ran.stderr.endswith("scripts/redis [PORT]\n")


def test_the_site_builds_strictly(tmp_path):
    python("-m", "mkdocs", "build", "--site-dir", str(tmp_path), cwd=REPOSITORY)


def test_each_guarantee_names_a_test_that_exists():
    named = re.findall(r"`(\w+/test_\w+\.py)`", (REPOSITORY / "docs/guarantees.md").read_text())

    assert named
    assert [path for path in named if not (REPOSITORY / "tests" / path).exists()] == []
