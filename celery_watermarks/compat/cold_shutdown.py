"""Keeps a cold shutdown from beginning at a moment when it would hang or fail.

Celery runs all of it inside the signal handler. If that has interrupted the pool, it waits for a
child that has half a job, or for a lock that it holds itself, while the keeper renews its leases.
If it has interrupted gevent's hub, where nothing may wait, it fails at its first sleep or I/O.
"""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from traceback import walk_stack
from types import FrameType
from typing import Any

from celery.bootsteps import RUN
from celery.exceptions import WorkerTerminate
from celery.platforms import EX_FAILURE

from celery_watermarks.compat import pipes
from celery_watermarks.transport import native_threads
from celery_watermarks.worker import pools

logger = logging.getLogger("celery_watermarks")

Handler = Callable[[int, FrameType | None], Any]

_POOL_MODULES = frozenset({"billiard.pool", "celery.concurrency.asynpool", pipes.__name__})
# It holds a lock in some of its own frames, and none while it polls or runs a callback.
_HUB_MODULE = "kombu.asynchronous.hub"
_PAUSE_SECONDS = 0.005
# A warm shutdown stays inside the pool for as long as its tasks run, and a greenlet that keeps the
# CPU never returns to gevent's hub.
_MOST_PAUSES = 200


def wrap_handlers(worker: Any) -> None:
    """Call it once Celery has installed its handlers. An embedded worker has none."""
    # REMAP_SIGTERM gives SIGTERM the same handler.
    for name in ("SIGQUIT", "SIGTERM"):
        if number := getattr(signal, name, None):
            handler = signal.getsignal(number)
            if callable(handler) and getattr(handler, "__name__", "") == "worker_Cold":
                if pools.kind_of(worker.pool) == "gevent":
                    wrapped = _when(_is_in_gevents_hub, partial(_in_a_greenlet, worker, handler))
                else:
                    wrapped = _when(_is_outside_the_pool, handler)
                signal.signal(number, wrapped)


def _when(is_safe: Callable[[FrameType], bool], handler: Handler) -> Handler:
    """A handler that has the signal sent again until it comes at a safe moment."""
    main, pauses = os.getpid(), 0

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal pauses
        if os.getpid() == main and pauses < _MOST_PAUSES and frame and not is_safe(frame):
            pauses += 1
            native_threads.start_thread(_signal_again, number)
        else:
            handler(number, frame)

    return handle


def _is_outside_the_pool(innermost: FrameType) -> bool:
    modules = [frame.f_globals.get("__name__") for frame, _ in walk_stack(innermost)]
    return modules[0] != _HUB_MODULE and _POOL_MODULES.isdisjoint(modules)


def _is_in_gevents_hub(_: FrameType | None) -> bool:
    import gevent

    return gevent.getcurrent() is gevent.get_hub()


def _in_a_greenlet(worker: Any, handler: Handler, number: int, frame: FrameType | None) -> None:
    """Runs Celery's handler beside the tasks, which so go on during a soft shutdown."""
    import gevent

    def shut_down() -> None:
        # The consumer goes on too, and must find no free slot in which to start another task.
        worker.pool.shrink(worker.pool.num_processes)
        try:
            handler(number, None)
        except Exception:
            logger.exception("The cold shutdown met an error.")
        if worker.blueprint.state == RUN:
            # gevent raises this in the consumer's greenlet, which may be waiting for a slot.
            raise WorkerTerminate(EX_FAILURE)

    if _is_in_gevents_hub(frame):
        gevent.get_hub().loop.run_callback_threadsafe(gevent.spawn, shut_down)
    else:
        # The interrupted greenlet has kept the CPU for a second, so a new one might never run.
        handler(number, frame)


def _signal_again(number: int) -> None:
    # Under gevent, `time.sleep` would start an event loop in this thread.
    pause = native_threads.new_lock()
    pause.acquire()
    pause.acquire(timeout=_PAUSE_SECONDS)
    os.kill(os.getpid(), number)
