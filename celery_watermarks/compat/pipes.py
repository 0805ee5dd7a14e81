"""Spares prefork's main process most of the system calls that it makes for each job.

Celery asks the event loop whether each child's pipe has room, and writes a job in two pieces, the
first of which wakes the child in vain. It registers a pipe anew after every answer that it reads.
"""

from __future__ import annotations

import os
import select
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.concurrency.asynpool import ResultHandler
from celery.concurrency.base import BasePool

from celery_watermarks.worker import pools
from celery_watermarks.worker.subclassing import adopt

# What this module uses of an `AsynPool`. One that lacks any of them is left as it is.
_USED = (
    "_active_writes",
    "_all_inqueues",
    "_busy_workers",
    "_fileno_to_inq",
    "_result_handler",
    "outbound_buffer",
    "write_stats",
)


class DirectPool(BasePool):  # type: ignore[misc]
    def register_with_event_loop(self, hub: Any) -> None:
        inner = pools.asynpool_of(self)
        if is_known := hasattr(select, "poll") and all(hasattr(inner, name) for name in _USED):
            adopt(inner._result_handler, EagerResultHandler)
        super().register_with_event_loop(hub)
        # Celery adds this only the first time, and it outlasts a reconnect.
        celerys: Any = getattr(inner, "on_poll_start", None)
        if is_known and celerys in hub.on_tick:
            hub.on_tick.remove(celerys)
            hub.on_tick.add(partial(_before_poll, inner, hub, celerys))


def _before_poll(pool: Any, hub: Any, watch_for_room: Callable[[], None]) -> None:
    """Writes jobs to idle children, and leaves the rest to Celery's `watch_for_room`."""
    if jobs := pool.outbound_buffer:
        for pipe in pool._all_inqueues - pool._busy_workers - pool._active_writes:
            if not (jobs and _write_whole(pool, jobs[0], pipe)):
                break
            jobs.popleft()
    # The hub lists the pipes that are being watched, and the same call ends that.
    if jobs or hub.consolidate:
        watch_for_room()


def _write_whole(pool: Any, job: Any, pipe: int) -> bool:
    """A pipe takes up to `PIPE_BUF` bytes whole or not at all, so no job is left half written."""
    header, body, size = job._payload
    child = pool._fileno_to_inq.get(pipe)
    if job._accepted or not child or len(header) + size > select.PIPE_BUF:
        return False
    try:
        os.writev(pipe, (header, body))
    except OSError:
        return False
    # By these Celery finds the job, and sends it again, if the child dies before accepting it.
    job._scheduled_for = job._write_to = child
    pool._busy_workers.add(pipe)
    pool.write_stats[child.index] += 1
    return True


class EagerResultHandler(ResultHandler):  # type: ignore[misc]
    def _make_process_result(self, hub: Any) -> Callable[[int], None]:
        """Gives the function that the hub calls when a child has answered."""
        read_one = super()._make_process_result(_Registrar(hub))

        def read(pipe: int) -> None:
            read_one(pipe)
            # A child answers as it accepts a job and as it ends it, and a short job's two answers
            # come together. While half of one has been read, the pipe has another reader.
            if hub.readers.get(pipe) == (read, (pipe,)) and _is_readable(pipe):
                read_one(pipe)

        return read


class _Registrar:
    """Stands for the hub, and does not register a reader that is registered already."""

    def __init__(self, hub: Any) -> None:
        self._hub = hub

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hub, name)

    def add_reader(self, pipe: int, callback: Any, *args: Any) -> None:
        if self._hub.readers.get(pipe) != (callback, args):
            self._hub.add_reader(pipe, callback, *args)


def _is_readable(pipe: int) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    return bool(poller.poll(0))
