"""Reads on a thread, so that a server which hangs costs a scrape only its patience."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import Generic, TypeVar

from celery_watermarks.errors import WatermarksError

logger = logging.getLogger("celery_watermarks")

T = TypeVar("T")


class Reader(Generic[T]):
    def __init__(self, source: str, read: Callable[[], T]) -> None:
        self._source = source
        self._read = read
        self._under_way: tuple[threading.Thread, Future[T]] | None = None
        self._is_failing = False

    def start(self) -> Future[T]:
        """Joins a read that is under way, so that threads do not pile up behind a dead server."""
        under_way = self._under_way
        if under_way and under_way[0].is_alive() and not under_way[1].done():
            return under_way[1]
        future: Future[T] = Future()
        thread = threading.Thread(
            target=self._run, args=(future,), name="watermarks-metrics", daemon=True
        )
        thread.start()
        self._under_way = thread, future
        return future

    def result(self, future: Future[T], deadline: float) -> T | None:
        """None for a failure. Of a run of them, the first is logged."""
        try:
            value = future.result(max(deadline - monotonic(), 0))
        except Exception as error:
            if not self._is_failing:
                # A database driver's message may quote its settings.
                cause = error if isinstance(error, WatermarksError) else type(error).__name__
                logger.warning("Cannot read the metrics in %s: %s", self._source, cause)
            self._is_failing = True
            return None
        self._is_failing = False
        return value

    def _run(self, future: Future[T]) -> None:
        try:
            future.set_result(self._read())
        except Exception as error:
            future.set_exception(error)
