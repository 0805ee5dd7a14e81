"""Appends to a mailbox, reads it, and acknowledges."""

from __future__ import annotations

import os
import secrets
import selectors
import time
from collections.abc import Sequence
from contextlib import suppress

from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.records import Admission
from celery_watermarks.store import refusals
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.mailboxes.scripts import REPEAT_SECONDS, MailboxScripts, ms
from celery_watermarks.store.memory import memory_at
from celery_watermarks.store.redis.server import OutOfMemory
from celery_watermarks.store.redis.subscriber import Subscriber
from celery_watermarks.store.scripts import Flags

Entry = tuple[str, bytes]
"""A cursor and an envelope."""

# Serial numbers all have 13 digits, like the time before them, so cursors sort as strings.
_LEAST_SERIAL = 10**12
_REMOVED_AT_ONCE = 100
# A failover may lose a wake-up without closing the subscription.
_LONGEST_SLEEP = 5.0
_SLEEP_WHEN_DEAF = 0.1


class MailboxLog:
    def __init__(self, scripts: MailboxScripts) -> None:
        self._scripts = scripts
        self._store = scripts.store
        self._idle_subscribers: list[tuple[int, Subscriber]] = []

    def append(
        self,
        envelope: bytes,
        key: str | None = None,
        seconds: float = REPEAT_SECONDS,
        admission: Admission = Admission.ORDINARY,
        *,
        frees_memory: bool = False,
    ) -> str:
        """Returns its cursor, or that of the first envelope with this key in so many seconds."""
        queue, (node, tau_ms) = self._scripts.queue, self._store.publishing.producer
        flags: Flags = "allow-oom" if admission.exempt or frees_memory else ""
        session = self._store.session
        if admission is Admission.ORDINARY:
            self._store.publishing.check_eviction(queue)
        maxmemory = memory_at(session, queue).maxmemory
        try:
            outcome, *rest = self._scripts.run(
                "mailboxes/append",
                flags,
                envelope=envelope,
                admission=admission.value,
                key=key or secrets.token_hex(12),
                key_ms=ms(seconds),
                first_serial=_LEAST_SERIAL + secrets.randbelow(_LEAST_SERIAL),
                node=node,
                tau_ms=tau_ms,
                maxmemory=maxmemory,
            )
        except OutOfMemory:
            raise refusals.at_maxmemory(session, self._store.catalog, queue, 1) from None
        if outcome == b"refused":
            raise refusals.at_limit(queue, rest)
        return str(rest[0].decode())

    def read(self, limit: int, after: str, wait: float) -> list[Entry]:
        deadline = time.monotonic() + wait
        entries = self._read(limit, after, 0)
        if entries or not wait:
            return entries
        subscriber = None
        try:
            while (sleep := min(deadline - time.monotonic(), _LONGEST_SLEEP)) > 0:
                # Listen first and read second, so that no arrival falls between the two.
                subscriber = self._listening(subscriber)
                if entries := self._read(limit, after, sleep):
                    break
                _sleep(subscriber, min(sleep, max(deadline - time.monotonic(), 0)))
        finally:
            if subscriber:
                self._idle_subscribers.append((os.getpid(), subscriber))
        return entries

    def acknowledge(self, cursor: str) -> bool:
        """False if the mailbox never issued the cursor."""
        while (
            outcome := self._scripts.run("mailboxes/acknowledge", cursor=cursor)[0]
        ) == b"partly":
            pass
        return bool(outcome == b"done")

    def remove(self, cursors: Sequence[str]) -> None:
        for some in chunks(cursors, _REMOVED_AT_ONCE):
            self._scripts.run("mailboxes/remove", cursors=some)

    def delete(self) -> None:
        self._scripts.delete()

    def _read(self, limit: int, after: str, sleep: float) -> list[Entry]:
        entries: list[Entry] = []
        while True:
            start = entries[-1][0] if entries else after
            _, page, more = self._scripts.run(
                "mailboxes/read",
                after=start,
                most=limit - len(entries),
                wait_ms=0 if entries else ms(sleep),
            )
            entries += [(cursor.decode(), fields[1]) for cursor, fields in page]
            if not more or len(entries) >= limit:
                return entries

    def _listening(self, subscriber: Subscriber | None) -> Subscriber | None:
        """A subscriber with nothing unread, or None. If Redis is down, the read will say so."""
        with suppress(IndexError):
            while not subscriber:
                pid, idle = self._idle_subscribers.pop()
                subscriber = idle if pid == os.getpid() else None
        try:
            if not subscriber:
                subscriber = self._store.subscriber()
                subscriber.subscribe(self._store.keys.part(self._scripts.queue, "meta"))
            while subscriber.poll(100):
                pass
        except StoreUnavailable:
            return None
        return subscriber


def _sleep(subscriber: Subscriber | None, seconds: float) -> None:
    if not subscriber:
        time.sleep(min(seconds, _SLEEP_WHEN_DEAF))
        return
    with selectors.DefaultSelector() as selector:
        selector.register(subscriber.fileno(), selectors.EVENT_READ)
        selector.select(seconds)
