"""Runs a coroutine on our threads, for a caller on an event loop.

Such a coroutine awaits only what this package offers. Each `await` frees its thread, and whichever
thread ends the wait goes on with it. So it may block only after `move_to` a pool. It runs to its
end whatever becomes of the caller or the loop, and so always clears up after itself.
"""

from __future__ import annotations

import asyncio
import threading
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from celery import _state

from celery_watermarks.aio import threads
from celery_watermarks.errors import NotStored
from celery_watermarks.outbox import storage
from celery_watermarks.producer import context
from celery_watermarks.transport import slots

T = TypeVar("T")


class Cancelled(NotStored):
    """Raised in a job whose caller has been cancelled, instead of beginning anything more."""


class Caller:
    """What Celery keeps for each thread, taken from the one that awaits."""

    __slots__ = ("_app", "_running", "context")

    def __init__(self) -> None:
        self.context = copy_context()
        self._app = _state._tls.current_app
        self._running = [(task, task.request) for task in _state._task_stack.stack]
        if self._running:
            self.context.run(slots.caller_thread.set, threading.get_ident())

    def run(self, action: Callable[..., T], *arguments: Any) -> T:
        """Runs it on this thread as if it were the caller's, with its context variables."""
        own_app, _state._tls.current_app = _state._tls.current_app, self._app
        for task, request in self._running:
            _state._task_stack.push(task)
            task.request_stack.push(request)
        try:
            return self.context.run(action, *arguments)
        finally:
            _state._tls.current_app = own_app
            for task, _ in self._running:
                _state._task_stack.pop()
                task.request_stack.pop()


class Job:
    __slots__ = ("_caller", "_coroutine", "_inbox", "_loop", "future", "is_cancelled", "wake")

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine
        self._caller = Caller()
        loop = self._loop = asyncio.get_running_loop()
        self._inbox = _inboxes.get(loop) or _inboxes.setdefault(loop, _Inbox())
        self.future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()
        self.is_cancelled = False
        self.wake: Callable[[], None] | None = None
        """Ends the pause that it is in."""

    def start(self) -> None:
        if self.is_cancelled:
            self._coroutine.close()
        else:
            self.resume()

    def resume(self, value: Any = None, error: BaseException | None = None) -> None:
        """Its `await` returns the value or raises the error, and it runs here until its next."""
        coroutine = self._coroutine
        try:
            if error:
                hand_over = self._caller.run(coroutine.throw, error)
            else:
                hand_over = self._caller.run(coroutine.send, value)
        except StopIteration as end:
            self.tell_caller(end.value)
        except BaseException as failure:
            self.tell_caller(None, failure)
        else:
            hand_over(self)

    def tell_caller(self, value: Any, error: BaseException | None = None) -> None:
        if not self.is_cancelled:
            try:
                self._inbox.put(self._loop, self, value, error)
                return
            except RuntimeError:
                # The loop is closed.
                pass
        self.abandon(value)

    def abandon(self, unheard: Any = None) -> None:
        """The caller has gone. `unheard` is the last thing that the job told it."""
        self.is_cancelled = True
        if isinstance(unheard, _Errand):
            threads.for_tasks.put(partial(self.resume, None, Cancelled()))
        elif wake := self.wake:
            wake()


class _Inbox:
    """Takes jobs' outcomes to one loop. Waking a loop is costly, so they share a wake-up."""

    def __init__(self) -> None:
        self._outcomes: deque[tuple[Job, Any, BaseException | None]] = deque()
        self._is_called = False

    def put(
        self, loop: asyncio.AbstractEventLoop, job: Job, value: Any, error: BaseException | None
    ) -> None:
        if loop.is_closed():
            self._outcomes.clear()
            raise RuntimeError
        self._outcomes.append((job, value, error))
        if not self._is_called:
            self._is_called = True
            loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_called = False
        while self._outcomes:
            job, value, error = self._outcomes.popleft()
            if job.future.done():
                job.abandon(value)
            else:
                job.future.set_result((value, error))


_inboxes: WeakKeyDictionary[asyncio.AbstractEventLoop, _Inbox] = WeakKeyDictionary()


class _Errand:
    """What a job asks its caller to await for it."""

    def __init__(self, action: Callable[[], Awaitable[Any]], then: threads.Pool) -> None:
        self.action = action
        self.then = then


async def run(coroutine: Coroutine[Any, Any, T], pool: threads.Pool, *, sends: bool = False) -> T:
    """For the event loop: has a thread of the pool begin the job, and awaits its outcome."""
    job = Job(coroutine)
    pool.put(job.start)
    while True:
        future = job.future
        try:
            value, error = await future
            if type(value) is _Errand:
                outcome = await _outcome_of(value)
        except BaseException as interruption:
            is_told = future.done() and not future.cancelled()
            job.abandon(future.result()[0] if is_told else None)
            if sends and isinstance(interruption, asyncio.CancelledError):
                # It may yet be stored, so the running task must not be postponed and send it again.
                context.note_send()
            raise
        if error:
            try:
                raise error
            finally:
                # Its traceback holds this frame, and a cycle would wait for the collector.
                del error, future, job
        if type(value) is not _Errand:
            result: T = value
            return result
        job.future = future.get_loop().create_future()
        value.then.put(partial(job.resume, *outcome))


async def _outcome_of(errand: _Errand) -> tuple[Any, Exception | None]:
    try:
        return await errand.action(), None
    except Exception as error:
        return None, error


async def in_callers_thread(action: Callable[[], T]) -> T:
    """For the event loop: runs what may use the caller's database connection, or take long.

    With the Django app that is the thread of `sync_to_async`, and otherwise the loop's executor.
    """
    caller = Caller()

    def act() -> T:
        # The one that Django or asyncio has given this thread, which may say more than ours.
        caller.context = copy_context()
        return caller.run(action)

    if outbox := storage.current():
        return await outbox.outside_event_loop(act)
    return await asyncio.to_thread(act)


# The rest is for a job to await.


@types.coroutine
def suspend(hand_over: Callable[[Job], object]) -> Generator[Any, Any, Any]:
    """Frees this thread. `hand_over` is given the job, and must see that it is resumed once."""
    return (yield hand_over)


async def move_to(pool: threads.Pool) -> None:
    await suspend(lambda job: pool.put(job.resume))


async def check_wanted(pool: threads.Pool) -> None:
    """As `move_to`, but raises `Cancelled` if the caller has been."""

    def resume(job: Job) -> None:
        job.resume(None, Cancelled() if job.is_cancelled else None)

    await suspend(lambda job: pool.put(partial(resume, job)))


async def on_loop(action: Callable[[], Awaitable[T]], then: threads.Pool) -> T:
    """Has the caller await this in its own task, and goes on in the pool."""
    result: T = await suspend(lambda job: job.tell_caller(_Errand(action, then)))
    return result


class Pause:
    """One sleep, which any thread may end early, even before it has begun."""

    def __init__(self) -> None:
        self._is_over = False
        self._job: Job | None = None

    async def until(self, moment: float) -> None:
        """Goes on in the timer's thread. Raises `Cancelled` as soon as the caller is."""
        call_off: list[threads.Work] = []

        def begin(job: Job) -> None:
            job.wake = self.end
            call_off.append(threads.timer.call_at(moment, self.end))
            self._job = job
            if self._is_over or job.is_cancelled:
                self.end()

        try:
            await suspend(begin)
        finally:
            call_off[0]()

    def end(self) -> None:
        self._is_over = True
        if self._job:
            threads.timer.call_at(0, self._resume)

    def _resume(self) -> None:
        job, self._job = self._job, None
        if job:
            job.wake = None
            job.resume(None, Cancelled() if job.is_cancelled else None)
