"""A durable, ordered log of envelopes, with marks like a queue's."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any, NoReturn

from celery import Celery

from celery_watermarks import apps, values
from celery_watermarks.aio import jobs, threads
from celery_watermarks.errors import MessageTooLarge
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.mailboxes import naming, protobuf
from celery_watermarks.mailboxes.async_log import AsyncLog
from celery_watermarks.mailboxes.envelope import Envelope
from celery_watermarks.mailboxes.errors import UnknownCursor
from celery_watermarks.records import Admission, Letter
from celery_watermarks.store.mailboxes.log import Entry, MailboxLog
from celery_watermarks.store.mailboxes.scripts import MailboxScripts
from celery_watermarks.store.redis.pipelining import LARGEST_SHARED

_CURSOR = re.compile(r"[1-9]\d{12}-[1-9]\d{12}", re.ASCII)


class Mailbox:
    """A durable, ordered log with one ack watermark. It connects when first used.

    `expires` is how many seconds it may go unused before it is deleted, with all that it holds.
    Redis keeps the last value given; `math.inf` turns it off again.
    """

    def __init__(self, app: Celery, name: str, *, expires: float | timedelta | None = None) -> None:
        protobuf.envelope_class()
        if not isinstance(app, Celery):
            values.refuse("A mailbox's first argument", app, "a Celery app")
        naming.check_name("A mailbox's name", name)
        self.app = app
        self.name = name
        self._expires = naming.default_expiry(name)
        if expires is not None:
            never = expires == math.inf
            self._expires = math.inf if never else values.seconds("expires", expires, least=0.001)

    def __repr__(self) -> str:
        return f"<Mailbox {self.name!r}>"

    @cached_property
    def log(self) -> MailboxLog:
        return MailboxLog(MailboxScripts(apps.link_of(self.app).store, self.name, self._expires))

    def send(
        self,
        payload: Any,
        idempotency_key: naming.Key | None = None,
        *,
        service: str = "",
        method: str = "",
        headers: Mapping[str, str] | None = None,
        reply_to: str | None = None,
        correlation_id: naming.Key | None = None,
    ) -> str:
        """Append, and return the cursor. A full mailbox raises `QueueSaturated`.

        A key that this service and method have had returns the first cursor, and appends nothing.
        A request (one with `reply_to`) is appended all the same, since it is owed a reply.
        """
        keys = (idempotency_key, correlation_id)
        envelope = _envelope(payload, *keys, service, method, headers, reply_to)
        return self._appending(envelope.to_bytes(), envelope)(self.log)

    async def asend(
        self,
        payload: Any,
        idempotency_key: naming.Key | None = None,
        *,
        service: str = "",
        method: str = "",
        headers: Mapping[str, str] | None = None,
        reply_to: str | None = None,
        correlation_id: naming.Key | None = None,
    ) -> str:
        """As `send`, without blocking the event loop."""

        async def send() -> str:
            keys = (idempotency_key, correlation_id)
            envelope = _envelope(payload, *keys, service, method, headers, reply_to)
            append = self._appending(data := envelope.to_bytes(), envelope)
            if len(data) > LARGEST_SHARED:
                return append(self.log)
            return await self._async_log.run(append)

        return await jobs.run(send(), threads.for_tasks)

    def forward(self, data: bytes) -> str:
        """As `send`, for an envelope that another program encoded. It is stored as it is."""
        if not isinstance(data, bytes):
            values.refuse("forward's argument", type(data), "the bytes of an envelope")
        return self._appending(data, Envelope.from_bytes(data))(self.log)

    def pull(
        self, limit: int = 50, wait: float | timedelta = 0, after: str | None = None
    ) -> list[Envelope]:
        """The first envelopes past the ack watermark, and past `after`. They stay until acked.

        If there are none, it waits up to `wait` seconds for the first to arrive.
        """
        return _opened(self.log.read(*self._checked_pull(limit, wait, after)))

    async def apull(
        self, limit: int = 50, wait: float | timedelta = 0, after: str | None = None
    ) -> list[Envelope]:
        """As `pull`, without blocking the event loop. Its wait holds no thread."""

        async def pull() -> list[Envelope]:
            return _opened(await self._async_log.read(*self._checked_pull(limit, wait, after)))

        return await jobs.run(pull(), threads.for_tasks)

    def ack_up_to(self, cursor: str) -> None:
        """Free this envelope and all before it. A cursor behind the watermark changes nothing."""
        if not _is_cursor(cursor) or not self.log.acknowledge(cursor):
            self._refuse(cursor)

    async def aack_up_to(self, cursor: str) -> None:
        """As `ack_up_to`, without blocking the event loop."""

        async def acknowledge() -> bool:
            return await self._async_log.run(lambda log: log.acknowledge(cursor))

        if not _is_cursor(cursor) or not await jobs.run(acknowledge(), threads.for_tasks):
            self._refuse(cursor)

    @cached_property
    def _async_log(self) -> AsyncLog:
        return AsyncLog(apps.link_of(self.app), self.name, self._expires)

    def _checked_pull(
        self, limit: object, wait: object, after: str | None
    ) -> tuple[int, str, float]:
        if after is not None and not _is_cursor(after):
            self._refuse(after)
        return values.count("limit", limit, least=1), after or "", values.seconds("wait", wait)

    def _appending(self, data: bytes, envelope: Envelope) -> Callable[[MailboxLog], str]:
        """What appends it to a log."""
        link = apps.link_of(self.app)
        if len(data) > link.options.max_message_bytes:
            raise MessageTooLarge(len(data), link.options.max_message_bytes)
        if not envelope.idempotency_key or envelope.reply_to or envelope.malformed:
            return lambda log: log.append(data)
        key = naming.digest(envelope.service, envelope.method, envelope.idempotency_key)
        return lambda log: log.append(data, key, link.store.settings.idempotency_seconds)

    def _refuse(self, cursor: object) -> NoReturn:
        raise UnknownCursor(
            f"Mailbox {self.name!r} never issued the cursor {cursor!r:.80}, so nothing was done. "
            "Give a cursor that its `send` or `pull` returned."
        )


def replay(app: Celery, letter: Letter, unique_id: str, force: bool, frees_memory: bool) -> None:
    """Append a mailbox's dead letter to it again, once for each `unique_id`."""
    store, name = apps.link_of(app).store, letter.queue.removeprefix(MAILBOX_PREFIX)
    log = MailboxLog(MailboxScripts(store, name, naming.default_expiry(name)))
    key, seconds = naming.digest("replay", unique_id), store.settings.idempotency_seconds
    # As a group, so that `reject-publish-dlx` does not bury a refused letter a second time.
    admission = Admission.CONTROL if force else Admission.GROUP
    log.append(letter.envelope, key, seconds, admission, frees_memory=frees_memory)


def _envelope(
    payload: Any,
    idempotency_key: naming.Key | None,
    correlation_id: naming.Key | None,
    service: str,
    method: str,
    headers: Mapping[str, str] | None,
    reply_to: str | None,
) -> Envelope:
    if reply_to is not None:
        naming.check_name("reply_to", reply_to)
    key = values.key("idempotency_key", idempotency_key)
    return Envelope(
        payload=payload,
        service=service,
        method=method,
        idempotency_key=key,
        correlation_id=values.key("correlation_id", correlation_id) or key,
        reply_to=reply_to or "",
        headers={} if headers is None else headers,
    )


def _opened(entries: list[Entry]) -> list[Envelope]:
    return [Envelope.from_bytes(data, cursor) for cursor, data in entries]


def _is_cursor(cursor: object) -> bool:
    return isinstance(cursor, str) and bool(_CURSOR.fullmatch(cursor))
