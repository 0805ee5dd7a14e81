"""Reads a client's mailbox, and matches each reply to the calls that wait for it.

Each reply is freed by itself, once it has been handed over. So one that nobody has taken yet
stays in Redis for as long as it must, and holds no other back.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakSet

from celery_watermarks.errors import ConfigurationError, WatermarksError
from celery_watermarks.mailboxes.envelope import Envelope
from celery_watermarks.mailboxes.errors import ClientClosed
from celery_watermarks.mailboxes.mailbox import Mailbox
from celery_watermarks.mailboxes.waiter import Waiter

_READ_AT_ONCE = 200
_POLL_SECONDS = 0.5
_PAUSE_AFTER_FAILURE = 0.2
_IDLE_SECONDS = 5.0


class Replies:
    """It belongs to one process. Unless `durable`, the mailbox goes when this is closed."""

    def __init__(self, mailbox: Mailbox, durable: bool) -> None:
        self.mailbox = mailbox
        self.pid = os.getpid()
        self.failure: Exception | None = None
        """Why the latest read failed."""
        self._durable = durable
        self._changed = threading.Condition()
        self._waiters: dict[str, list[Waiter]] = {}
        self._not_handed_over: dict[str, tuple[Envelope, WeakSet[Waiter]]] = {}
        self._to_free: list[str] = []
        self._read_up_to = ""
        self._reader: threading.Thread | None = None
        self._closed = False
        self._is_used = False
        _open.add(self)

    def expect(self, waiter: Waiter) -> None:
        # So that cancelling an `await` cannot cancel it for another.
        waiter.future.set_running_or_notify_cancel()
        with self._changed:
            self._check_is_open()
            others = self._waiters.setdefault(waiter.correlation_id, [])
            if others and not (waiter.idempotency_key and all(w.idempotency_key for w in others)):
                raise ConfigurationError(
                    f"A call with correlation_id {waiter.correlation_id!r} is in flight, and their "
                    "replies could not be told apart. Give each call its own."
                )
            others.append(waiter)
            self._is_used = True
            self._wake_reader()

    def forget(self, waiter: Waiter) -> None:
        """Its reply, if it has not been handed over, is left for `collect`."""
        with self._changed:
            self._stop_expecting(waiter)
            if waiter.future.done() and not waiter.future.exception():
                held = self._not_handed_over.get(waiter.future.result().cursor)
                if held:
                    held[1].discard(waiter)

    def note_handed_over(self, reply: Envelope) -> None:
        with self._changed:
            if self._not_handed_over.pop(reply.cursor, None):
                self._to_free.append(reply.cursor)
                self._wake_reader()

    def collect(self, wait: float) -> Iterator[Envelope]:
        self._check_is_open()
        while self._read(0):
            pass
        deadline = time.monotonic() + wait
        while not (replies := self._unclaimed()) and (left := deadline - time.monotonic()) > 0:
            self._read(min(left, _POLL_SECONDS))
        for reply in replies:
            yield reply
            self.note_handed_over(reply)

    def close(self) -> None:
        with self._changed:
            if self._closed:
                return
            self._closed, reader = True, self._reader
            waiters = [waiter for same in self._waiters.values() for waiter in same]
            self._waiters.clear()
            self._changed.notify_all()
        for waiter in waiters:
            waiter.future.set_exception(
                ClientClosed("The client was closed before the reply came.")
            )
        if reader:
            reader.join()
        # In an outage, a named client gets these replies again, and any other's mailbox expires.
        with suppress(WatermarksError):
            if self._durable:
                self._free()
            elif self._is_used:
                self.mailbox.log.delete()

    def _check_is_open(self) -> None:
        if self._closed:
            raise ClientClosed("The client is closed. Make a new one.")

    def _stop_expecting(self, waiter: Waiter) -> None:
        same = self._waiters.get(waiter.correlation_id, [])
        if waiter in same:
            same.remove(waiter)
        if not same:
            self._waiters.pop(waiter.correlation_id, None)

    def _unclaimed(self) -> list[Envelope]:
        with self._changed:
            return [reply for reply, waiters in self._not_handed_over.values() if not waiters]

    def _wake_reader(self) -> None:
        self._changed.notify_all()
        if not self._reader and not self._closed:
            self._reader = threading.Thread(target=self._keep_reading, name="replies", daemon=True)
            self._reader.start()

    def _keep_reading(self) -> None:
        while self._await_work():
            try:
                self._free()
                if self._waiters:
                    self._read(_POLL_SECONDS)
                self.failure = None
            except Exception as error:
                self.failure = error
                time.sleep(_PAUSE_AFTER_FAILURE)

    def _await_work(self) -> bool:
        """The thread ends when it is idle, so a client that is never closed leaves none behind."""
        with self._changed:
            has_work = self._changed.wait_for(
                lambda: bool(self._waiters or self._to_free or self._closed), _IDLE_SECONDS
            )
            if self._closed or not has_work:
                self._reader = None
            return self._reader is not None

    def _free(self) -> None:
        with self._changed:
            cursors = list(self._to_free)
        self.mailbox.log.remove(cursors)
        with self._changed:
            del self._to_free[: len(cursors)]

    def _read(self, wait: float) -> bool:
        """Returns whether more may be waiting."""
        replies = self.mailbox.pull(_READ_AT_ONCE, wait, self._read_up_to or None)
        with self._changed:
            # `collect` and the reader may both have pulled these.
            for reply in replies:
                if reply.cursor > self._read_up_to:
                    self._read_up_to = reply.cursor
                    self._match(reply)
        return len(replies) == _READ_AT_ONCE

    def _match(self, reply: Envelope) -> None:
        same = self._waiters.get(reply.correlation_id, ())
        answered = [waiter for waiter in same if waiter.is_answered_by(reply)]
        if self._durable:
            self._not_handed_over[reply.cursor] = (reply, WeakSet(answered))
        else:
            self._to_free.append(reply.cursor)
        for waiter in answered:
            self._stop_expecting(waiter)
            waiter.future.set_result(reply)


_open: WeakSet[Replies] = WeakSet()


@atexit.register
def _close_all() -> None:
    for replies in list(_open):
        # After a fork its lock may be held, by a thread that this process does not have.
        if replies.pid == os.getpid():
            replies.close()
