"""A call in flight, as its caller holds it."""

from __future__ import annotations

import asyncio
import concurrent.futures
from contextlib import suppress
from datetime import timedelta
from typing import Any

from celery_watermarks import values
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.mailboxes.errors import CallTimeout
from celery_watermarks.mailboxes.replies import Replies
from celery_watermarks.mailboxes.waiter import Waiter

Seconds = float | timedelta


def read_timeout(timeout: Seconds | None, default: float) -> float:
    return default if timeout is None else values.seconds("timeout", timeout)


class Call:
    """A call in flight. After a `CallTimeout` it may be waited for again."""

    def __init__(self, replies: Replies, waiter: Waiter, timeout: float) -> None:
        self.correlation_id = waiter.correlation_id
        self._replies = replies
        self._waiter = waiter
        self._timeout = timeout

    def done(self) -> bool:
        return self._waiter.future.done()

    def result(self, timeout: Seconds | None = None) -> Any:
        seconds = read_timeout(timeout, self._timeout)
        concurrent.futures.wait([self._waiter.future], seconds)
        return self._hand_over(seconds)

    async def aresult(self, timeout: Seconds | None = None) -> Any:
        seconds = read_timeout(timeout, self._timeout)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._waiter.future), seconds)
        return self._hand_over(seconds)

    def abandon(self) -> None:
        """Stop waiting. The handler still runs, and a named client can `collect` its reply."""
        self._replies.forget(self._waiter)

    def _hand_over(self, waited: float) -> Any:
        if self.done():
            reply = self._waiter.future.result()
            self._replies.note_handed_over(reply)
            return reply.result()
        name = f"Call {self.correlation_id!r} to {self._waiter.service}.{self._waiter.method}"
        if failure := self._replies.failure:
            raise StoreUnavailable(f"{name} was sent, but its reply cannot be read. {failure}")
        raise CallTimeout(
            f"{name} had no reply in {waited:g} s. Its handler may still run: repeat the call with "
            "the same idempotency_key, or raise the timeout."
        )
