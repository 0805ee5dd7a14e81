"""Run Celery's and Kombu's own integration tests. Unknown arguments (-k, -x) go to pytest."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from devtools import REPOSITORY
from devtools.environment import forget_inherited_settings
from devtools.processes import end, spawn, unwind_on_termination
from devtools.servers import redis_program
from devtools.upstream.sources import fetch_tests

_CELERY = ("-p", "celery.contrib.pytest")
SUITES = {
    "kombu": ("kombu", ["kombu_cases.py"]),
    "canvas": ("celery", [*_CELERY, "t/integration/test_canvas.py"]),
    # Some of these use a worker that an earlier one has started, so they run in order.
    "tasks": ("celery", [*_CELERY, "t/integration/test_tasks.py", "--numprocesses=0", "--dist=no"]),
}


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser("tox -e upstream --", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--transport",
        choices=("install", "url-only", "stock"),
        default="install",
        help="watermarks:// with install(app) (the default), the URL alone, or stock redis://",
    )
    parser.add_argument("--suite", choices=SUITES, help="run only these tests")
    parser.add_argument(
        "--shards",
        type=int,
        default=6,
        help="processes, each with its own Redis and worker; the tests mostly wait (default: 6)",
    )
    return parser.parse_known_args()


def run_suite(suite: str, pytest_args: list[str]) -> int:
    project, suite_args = SUITES[suite]
    directory = fetch_tests(project)
    if project == "kombu":
        shutil.copy(Path(__file__).with_name("kombu_cases.py"), directory)
    command = [sys.executable, "-m", "pytest", "-p", "devtools.upstream.plugin"]
    # Killed shards cannot remove their Redis directories; these all go with this one.
    with tempfile.TemporaryDirectory(prefix="upstream-") as scratch:
        process = spawn(
            [*command, *pytest_args, *suite_args],
            cwd=directory,
            env={**os.environ, "PYTHONPATH": str(REPOSITORY), "TMPDIR": scratch},
        )
        try:
            return process.wait()
        finally:
            end(process)


def main() -> int:
    options, extra_args = parse_arguments()
    forget_inherited_settings()
    unwind_on_termination()
    redis_program()
    pytest_args = [
        f"--transport={options.transport}",
        f"--numprocesses={options.shards}",
        "--dist=worksteal",
        "--timeout=300",
        "-rfEsR",
        *extra_args,
    ]
    suites = [options.suite] if options.suite else list(SUITES)
    statuses = {run_suite(suite, pytest_args) for suite in suites}
    # A `-k` may rightly match nothing in one suite, but not in all.
    return 0 if statuses - {pytest.ExitCode.NO_TESTS_COLLECTED} == {pytest.ExitCode.OK} else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
