"""A pytest plugin that gives each shard of an upstream suite its own Redis and our broker URL."""

import os
from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from devtools.servers import HOST, RedisServer
from devtools.upstream.excluded import EXCLUDED

_APP_FIXTURES = ("celery_app", "celery_session_app")
_OUTCOMES = ("passed", "failed", "error", "skipped", "xfailed", "xpassed", "rerun")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--transport", choices=("install", "url-only", "stock"), required=True)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Celery's conftest reads the environment as it is imported, so this comes before it."""
    server = RedisServer().__enter__()
    early_config.add_cleanup(server.__exit__)
    scheme = "redis" if early_config.known_args_namespace.transport == "stock" else "watermarks"
    os.environ.update(
        TEST_BROKER=f"{scheme}://{HOST}:{server.port}/0",
        TEST_BACKEND=f"redis://{HOST}:{server.port}/0",
        REDIS_HOST=HOST,
        REDIS_PORT=str(server.port),
        WORKER_LOGLEVEL="INFO",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "env(name): the server that one of Kombu's tests needs")


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, Any, Any]:
    value = yield
    if fixturedef.argname in _APP_FIXTURES and request.config.option.transport == "install":
        # Imported late: the other modes must work with no import of ours.
        from celery_watermarks import install

        install(value)
    return value


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.transport == "stock":
        return
    for item in items:
        name = item.nodeid.partition("::")[2].partition("[")[0]
        if name in EXCLUDED:
            item.add_marker(pytest.mark.skip(reason=f"excluded: {EXCLUDED[name]}"))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for outcome in _OUTCOMES:
        for report in terminalreporter.stats.get(outcome, ()):
            # A subtest has a report of its own, which would count its test twice.
            if not isinstance(report, pytest.SubtestReport):
                counts[report.nodeid.partition("::")[0] or "cases"][outcome] += 1
    terminalreporter.section("by file")
    for path, outcomes in sorted(counts.items()):
        totals = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        terminalreporter.line(f"{path}: {totals}")
