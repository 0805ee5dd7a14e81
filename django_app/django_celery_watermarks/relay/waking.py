"""Waits until a commit may have added rows."""

from __future__ import annotations

import selectors
import time
from collections.abc import Callable
from typing import Any

CHANNEL = "celery_watermarks_outbox"
"""A trigger on the table notifies it."""

_STOP_CHECK_SECONDS = 0.2
_SQLITE_CHECK_SECONDS = 0.02


class Alarm:
    """For a database that cannot tell: the relay only polls. Lives as long as its connection."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def wait(self, seconds: float, stopping: Callable[[], bool]) -> None:
        """Returns at once if there was a commit since the last call."""
        deadline = time.monotonic() + seconds
        while not stopping() and (remaining := deadline - time.monotonic()) > 0:
            if self._rings_within(min(remaining, _STOP_CHECK_SECONDS)):
                return

    def _rings_within(self, seconds: float) -> bool:
        time.sleep(seconds)
        return False

    def _ask(self, sql: str) -> Any:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchone() if cursor.description else None


class _PostgresAlarm(Alarm):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._ask(f"LISTEN {CHANNEL}")
        self._driver = connection.connection
        # Both drivers collect notifications during any query: psycopg 2 in a list of its own.
        self._heard: list[Any] = []
        if hasattr(self._driver, "add_notify_handler"):
            self._driver.add_notify_handler(self._heard.append)
        else:
            self._heard = self._driver.notifies

    def _rings_within(self, seconds: float) -> bool:
        if not self._heard:
            with self._connection.wrap_database_errors, selectors.DefaultSelector() as selector:
                selector.register(self._driver.fileno(), selectors.EVENT_READ)
                if not selector.select(seconds):
                    return False
            self._ask("SELECT 1")
        self._heard.clear()
        return True


class _SqliteAlarm(Alarm):
    _version = None

    def _rings_within(self, seconds: float) -> bool:
        time.sleep(min(seconds, _SQLITE_CHECK_SECONDS))
        # It changes whenever another connection commits.
        before, self._version = self._version, self._ask("PRAGMA data_version")
        return bool(before != self._version)


def alarm_for(connection: Any) -> Alarm:
    kinds = {"postgresql": _PostgresAlarm, "sqlite": _SqliteAlarm}
    return kinds.get(connection.vendor, Alarm)(connection)
