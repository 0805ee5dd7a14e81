"""A mailbox's log, for jobs: its scripts share round trips, and a wait holds no thread."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from celery_watermarks.aio import jobs, pipelines, threads
from celery_watermarks.mailboxes import wakeups
from celery_watermarks.store.mailboxes.log import Entry, MailboxLog
from celery_watermarks.store.mailboxes.scripts import MailboxScripts
from celery_watermarks.store.redis.confirming import Confirmation
from celery_watermarks.store.redis.pipelining import Steps
from celery_watermarks.store.redis.server import Call
from celery_watermarks.transport.link import Link

T = TypeVar("T")

# A failover may lose a wake-up without closing the subscription.
_LONGEST_SLEEP = 5.0


class _FirstCall(Exception):
    """Stops an operation at its first call, which is this exception's argument."""


class _Scripts(MailboxScripts):
    """Gives up an operation's first call. When the operation is run again, it gets the reply."""

    def __init__(self, link: Link, name: str, expires: float | None) -> None:
        super().__init__(link.store, name, expires)
        self.replies: list[Any] | None = None

    def _reply_to(self, call: Call) -> Any:
        if self.replies is None:
            raise _FirstCall(call)
        if not self.replies:
            return super()._reply_to(call)
        if isinstance(reply := self.replies.pop(), Exception):
            raise reply
        return reply


class _Log(MailboxLog):
    def read_before_sleeping(self, limit: int, after: str, seconds: float) -> list[Entry]:
        return self._read(limit, after, seconds)


class AsyncLog:
    def __init__(self, link: Link, name: str, expires: float | None) -> None:
        self._link = link
        self._name = name
        self._expires = expires

    async def run(self, operation: Callable[[_Log], T]) -> T:
        """For a job that is in a pool. The operation must write nothing before its first script."""
        scripts = _Scripts(self._link, self._name, self._expires)
        name = self._link.store.publishing.pipeline_of(scripts.queue)
        return await pipelines.run(self._link, name, _steps(scripts, operation))

    async def read(self, limit: int, after: str, wait: float) -> list[Entry]:
        deadline = monotonic() + wait
        entries = await self.run(lambda log: log.read(limit, after, 0))
        if entries or not wait:
            return entries
        queue = MailboxScripts(self._link.store, self._name).queue
        with wakeups.watching(self._link, queue) as watch:
            while not entries and (sleep := min(deadline - monotonic(), _LONGEST_SLEEP)) > 0:
                await jobs.check_wanted(threads.for_tasks)
                # Listen first and read second, so that no arrival falls between the two.
                watch.pause = jobs.Pause()
                entries = await self.run(lambda log: log.read_before_sleeping(limit, after, sleep))
                if not entries:
                    await watch.pause.until(min(monotonic() + sleep, deadline))
        return entries


def _steps(scripts: _Scripts, operation: Callable[[_Log], T]) -> Steps[T]:
    log, session = _Log(scripts), scripts.store.session
    try:
        return operation(log)
    except _FirstCall as first:
        (call,) = first.args
    confirmation = Confirmation(session.server, session.copies) if session.copies else None
    try:
        reply = yield confirmation.after(call) if confirmation else call
    except Exception as error:
        reply = error
    else:
        session.announce(reply[1], [scripts.queue])
        if confirmation:
            confirmation.check(scripts.queue)
    scripts.replies = [reply]
    return operation(log)
