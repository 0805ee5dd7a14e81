"""Keeps two relays from taking the same rows, with locks that end when their holder dies."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from django.db import connections, transaction

from django_celery_watermarks.models import OutboxQuerySet

_LONGEST_HOLD = "120s"


@contextmanager
def turn(alias: str) -> Iterator[bool]:
    """The scope of `locked`. Yields False if another relay has the whole table."""
    connection: Any = connections[alias]
    if connection.vendor != "sqlite":
        with transaction.atomic(alias):
            _bound_the_hold(connection)
            yield True
    elif connection.is_in_memory_db():
        yield True
    else:
        # SQLite has one lock for all writers, and a broker that hangs must not stop the others.
        # So relays take the lock of an empty database beside it.
        path = f"{connection.settings_dict['NAME']}".partition("?")[0] + "-relay"
        with closing(sqlite3.connect(path, timeout=0.1, uri=True)) as beside:
            try:
                beside.execute("PRAGMA journal_mode = MEMORY")
                beside.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if "locked" not in str(error):
                    raise
                has_turn = False
            else:
                has_turn = True
            yield has_turn


def locked(rows: OutboxQuerySet) -> OutboxQuerySet:
    features = connections[rows.db].features
    return rows.select_for_update(skip_locked=features.has_select_for_update_skip_locked)


def _bound_the_hold(connection: Any) -> None:
    """A relay whose machine vanishes closes no socket, and would keep its rows for hours."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{_LONGEST_HOLD}'")
