"""The collector that a Prometheus registry asks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import NamedTuple

from celery import Celery
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from celery_watermarks import apps, archives, values
from celery_watermarks.metrics import breakdowns, families, series
from celery_watermarks.metrics.readers import Reader
from celery_watermarks.outbox import storage

DEFAULT_TIMEOUT = 8.0
"""Prometheus gives up on a scrape after 10 seconds."""

_UP = "1 if this scrape could read Redis."
_DATABASE_UP = "1 if this scrape could read the outbox and the archive."


class _Tables(NamedTuple):
    archived: dict[str, int]
    outbox: storage.Backlog | None


class WatermarksCollector(Collector):
    """`REGISTRY.register(WatermarksCollector(app))`. One is enough for the whole fleet.

    A scrape never fails: what cannot be read within `timeout` seconds is left out, and
    `celery_watermarks_up` or `celery_watermarks_database_up` is 0.
    """

    def __init__(self, app: Celery, timeout: float = DEFAULT_TIMEOUT) -> None:
        if not isinstance(app, Celery):
            values.refuse("WatermarksCollector's first argument", app, "a Celery app")
        self._app = app
        self._timeout = values.seconds("timeout", timeout, least=0.1)
        self._redis = Reader("Redis", partial(series.read, app))
        self._database = Reader("the database", partial(_read_tables, app))

    def describe(self) -> Iterator[Metric]:
        """The names, by which a registry answers `?name[]=`. Collecting them would connect."""
        yield families.gauge("up", _UP, 0)
        yield families.gauge("database_up", _DATABASE_UP, 0)
        yield from families.of_queues({})
        yield from breakdowns.of_paused_tasks({})
        yield from families.of_dead_letters({}, {})
        yield from families.of_outbox(storage.Backlog(0, 0, 0))

    def collect(self) -> Iterator[Metric]:
        deadline = monotonic() + self._timeout
        has_database = storage.is_present() or archives.of(self._app) is not None
        of_database = self._database.start() if has_database else None
        # An outbox may feed another broker, and is then all that there is to read.
        has_redis = apps.uses_watermarks(self._app) or not has_database
        reading = self._redis.result(self._redis.start(), deadline) if has_redis else None
        tables = self._database.result(of_database, deadline) if of_database else None

        yield families.gauge("up", _UP, (reading if has_redis else tables) is not None)
        if reading is not None:
            yield from families.of_queues(reading.fleet)
            yield from breakdowns.of_paused_tasks(reading.paused_tasks)
            yield from families.of_dead_letters(reading.fleet, tables.archived if tables else {})
        if has_database:
            yield families.gauge("database_up", _DATABASE_UP, tables is not None)
        if tables and tables.outbox:
            yield from families.of_outbox(tables.outbox)


def _read_tables(app: Celery) -> _Tables:
    archive, outbox = archives.of(app), storage.current()
    try:
        return _Tables(archive.counts() if archive else {}, outbox.backlog(app) if outbox else None)
    finally:
        if outbox:
            outbox.release_connections()
