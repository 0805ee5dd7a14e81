"""Writes the letters that no broker keeps, from a worker's main process.

A thread writes them, on a connection that lasts only as long as there is something to write. So a
stale connection, a task's transaction or a database that hangs cannot reach the worker's loop.
"""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from django import db

from django_celery_watermarks.letters import rows
from django_celery_watermarks.letters.models import DeadLetter

logger = logging.getLogger("celery_watermarks")

MOST_WAITING = 10_000
_PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 1.0


class _Recorder:
    def __init__(self) -> None:
        self.start_empty()

    def start_empty(self) -> None:
        self._waiting: deque[DeadLetter] = deque()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_behind = False

    def record(self, letters: Sequence[DeadLetter]) -> None:
        """Returns once they are written, unless the database is down."""
        with self._lock:
            if len(self._waiting) >= MOST_WAITING:
                _report_lost(letters, f"{MOST_WAITING:,} others already wait for the database")
                return
            self._waiting.extend(letters)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="dead-letters", daemon=True)
                self._thread.start()
            thread = self._thread
        if not self._is_behind:
            thread.join(_PATIENCE_SECONDS)
            with self._lock:
                self._is_behind = bool(self._waiting)

    def finish(self) -> None:
        if thread := self._thread:
            thread.join(_PATIENCE_SECONDS)
            _report_lost(list(self._waiting), "the worker stopped while the database was down")

    def _run(self) -> None:
        has_complained = False
        while batch := self._next_batch():
            try:
                _write_what_fits(batch)
            except db.Error as error:
                if not has_complained:
                    logger.error("Dead letters wait in memory for the database: %s", error)
                has_complained = True
                time.sleep(_PAUSE_SECONDS)
                continue
            with self._lock:
                for _ in batch:
                    self._waiting.popleft()

    def _next_batch(self) -> list[DeadLetter]:
        with self._lock:
            if not self._waiting:
                self._thread, self._is_behind = None, False
            return list(islice(self._waiting, rows.PAGE))


def _write_what_fits(batch: Sequence[DeadLetter]) -> None:
    """Raises only what waiting may mend."""
    try:
        _write(batch)
    except Exception as error:
        if isinstance(error, db.Error) and not isinstance(error, db.DataError):
            raise
        if len(batch) == 1:
            _report_lost(batch, repr(error))
        else:
            for letter in batch:
                _write_what_fits([letter])


def _write(batch: Sequence[DeadLetter]) -> None:
    connection = db.connections[rows.home()]
    try:
        connection.set_autocommit(True)
        rows.table().bulk_create(batch)
    finally:
        for letter in batch:
            letter.pk = None  # from an attempt that may have been rolled back
        with suppress(db.Error):
            connection.close()


def _report_lost(letters: Sequence[DeadLetter], why: str) -> None:
    for letter in letters:
        logger.error("Could not record %r as a dead letter: %s.", str(letter), why)


_recorder = _Recorder()
record = _recorder.record
atexit.register(_recorder.finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recorder.start_empty)
