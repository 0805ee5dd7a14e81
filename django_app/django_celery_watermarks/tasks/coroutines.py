"""Runs a coroutine task from the thread that the pool gave it.

The coroutine gets an event loop of its own, in another thread. What it passes to `sync_to_async`,
as Django's async ORM does, runs in the pool's thread. So it uses the connections that Celery closes
after each task, and takes part in the transaction of `once`.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from asgiref.sync import async_to_sync
from celery import Task
from celery._state import _task_stack

from celery_watermarks import ConfigurationError


def run(task: Task, begin: Callable[[], Awaitable[Any]]) -> Any:
    request = task.request
    under_way: list[asyncio.Task[Any]] = []
    has_ended = False

    async def as_current_task() -> Any:
        # Celery keeps these for each thread, and a send reads its tenant and its parent from them.
        _task_stack.push(task)
        task.request_stack.push(request)
        under_way.extend(filter(None, [asyncio.current_task()]))
        try:
            return None if has_ended else await begin()
        except asyncio.CancelledError as error:
            # This one is no `Exception`, so Celery would take it for the end of the process.
            raise concurrent.futures.CancelledError(*error.args) from error
        finally:
            under_way.clear()
            task.request_stack.pop()
            _task_stack.pop()

    try:
        if _is_on_gevent():
            from django_celery_watermarks.tasks import gevent_loops

            return gevent_loops.run(as_current_task)
        return async_to_sync(as_current_task, force_new_loop=True)()
    finally:
        # A time limit interrupts only the pool's thread.
        has_ended = True
        for coroutine in list(under_way):
            with suppress(RuntimeError):
                coroutine.get_loop().call_soon_threadsafe(coroutine.cancel)


def _is_on_gevent() -> bool:
    """Raises on eventlet."""
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        raise ConfigurationError(
            "A coroutine task cannot run on the eventlet pool. Send it to a queue whose workers "
            "use prefork, threads, solo or gevent."
        )
    gevent = sys.modules.get("gevent.monkey")
    return bool(gevent and gevent.is_module_patched("threading"))
