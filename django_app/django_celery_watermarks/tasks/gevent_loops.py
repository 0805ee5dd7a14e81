"""Does the work of asgiref's `async_to_sync` on the gevent pool.

There the thread that asgiref starts for the event loop is a greenlet. Every other task would then
seem to be inside that loop, and Django would refuse their queries. So the loop gets a real thread.
The two sides share no lock, since gevent's locks are not reliable between threads.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import gevent
from asgiref.sync import AsyncToSync
from gevent.queue import Queue
from gevent.threadpool import ThreadPool

# The worker's concurrency is the real bound. An idle thread is used again.
_MOST_THREADS = 100_000

Ending = tuple[Any, BaseException | None]


def run(begin: Callable[[], Awaitable[Any]]) -> Any:
    executor = _GreenletExecutor()

    async def main() -> Any:
        # This is where `sync_to_async` looks for the thread that waits for the coroutine.
        AsyncToSync.executors.current = executor
        return await begin()

    in_context = partial(contextvars.copy_context().run, lambda: asyncio.run(main()))
    ending = _threads(os.getpid()).spawn(_ending_of, in_context)
    ending.rawlink(lambda _: executor.stop())
    executor.serve()
    value, error = ending.get()
    if error:
        raise error
    return value


@cache
def _threads(pid: int) -> ThreadPool:
    return ThreadPool(_MOST_THREADS)


class _GreenletExecutor:
    """Runs what the event loop submits in the greenlet that calls `serve`."""

    def __init__(self) -> None:
        self._hub = gevent.get_hub()
        self._jobs = Queue()
        self._is_serving = True

    def submit(self, function: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._hub.loop.run_callback_threadsafe(self._accept, future, partial(function, *args))
        return future

    def serve(self) -> None:
        try:
            for future, job in iter(self._jobs.get, None):
                _answer(future, _ending_of(job))
        finally:
            # After a time limit, the coroutine must not be left waiting for an answer.
            self._is_serving = False
            while not self._jobs.empty():
                if unanswered := self._jobs.get():
                    self._accept(*unanswered)

    def stop(self) -> None:
        self._jobs.put(None)

    def _accept(self, future: asyncio.Future[Any], job: Callable[[], Any]) -> None:
        if self._is_serving:
            self._jobs.put((future, job))
        else:
            _answer(future, (None, RuntimeError("The task has ended.")))


def _ending_of(function: Callable[[], Any]) -> Ending:
    try:
        return function(), None
    except BaseException as error:
        return None, error


def _answer(future: asyncio.Future[Any], ending: Ending) -> None:
    def settle(value: Any, error: BaseException | None) -> None:
        if future.done():
            return
        if error:
            future.set_exception(error)
        else:
            future.set_result(value)

    # Its loop may have closed.
    with suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(settle, *ending)
