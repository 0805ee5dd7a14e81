"""Our subclass of Celery's pool, which records a task's start in Redis where that is needed.

It is needed for a task that is acknowledged early, which must never run twice, and for a suspect,
whose starts are counted. Any other task starts without a word to Redis.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import ref

from celery import Celery, current_app
from celery.concurrency.base import BasePool
from celery.exceptions import TaskRevokedError
from celery.worker.state import active_requests, reserved_requests, task_ready

from celery_watermarks import apps
from celery_watermarks.errors import WatermarksError
from celery_watermarks.records import Death
from celery_watermarks.store.leasing import Lease
from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.transport.link import Link
from celery_watermarks.worker import guarding, pools, runs, tracer
from celery_watermarks.worker.request import BuryingRequest
from celery_watermarks.worker.subclassing import adopt

logger = logging.getLogger("celery_watermarks")

Method = Callable[..., Any]

_PAUSE_SECONDS = 0.5
_INTERRUPTED = Death(
    "interrupted", "Its worker stopped it while it ran. With acks_late off, it is not run again."
)


class StartingPool(BasePool):  # type: ignore[misc]
    def apply_async(self, target: Any, *args: Any, **options: Any) -> Any:
        request: Any = getattr(options.get("error_callback"), "__self__", None)
        message = getattr(request, "message", None)
        if not isinstance(message, Message) or not (
            isinstance(request, BuryingRequest) or _adopt(request, options)
        ):
            return super().apply_async(target, *args, **options)
        if callback := options.get("callback"):
            options["callback"] = partial(runs.on_return, request, callback)
        if in_process := pools.kind_of(self) in pools.IN_PROCESS:
            target = partial(tracer.call_tracer, request, target)
        if request.task.acks_late and not message.is_suspect:
            return super().apply_async(target, *args, **options)

        run = _Run(request)
        options["callback"] = partial(run.on_return, options["callback"])
        options["error_callback"] = partial(run.on_error, options["error_callback"])
        options["timeout_callback"] = partial(run.on_timeout, options["timeout_callback"])
        # Such a pool may keep a backlog. Prefork is given a task only when a child is free.
        if in_process:
            options["accept_callback"] = partial(run.on_accepted, options["accept_callback"])
            return super().apply_async(partial(run.call, target), *args, **options)
        if not request.task.acks_late and _children_reach(self, message.channel.link, request.app):
            # The child records it, which spares the main process a round trip for each task.
            if lease := run.detach():
                target = partial(_start_in_child, tuple(lease), target)
        else:
            run.start()
        if not run.has_started:
            # The one error after which Celery frees the slot, and goes on.
            raise TaskRevokedError(request.id)
        try:
            return super().apply_async(target, *args, **options)
        except Exception as error:
            run.end(guarding.death_by(error))
            raise


def _adopt(request: Any, options: dict[str, Any]) -> bool:
    """Extends a request that a task's own `Strategy` has built and sent straight to the pool."""
    adopt(request, BuryingRequest)
    for name, method in (("error_callback", "on_failure"), ("timeout_callback", "on_timeout")):
        if getattr(options.get(name), "__name__", "") == method:
            options[name] = getattr(request, method)
    return isinstance(request, BuryingRequest)


@cache
def _own_link(app: Celery) -> Link:
    return apps.workers_link_of(app)


def _children_reach(pool: Any, link: Link, app: Celery) -> bool:
    """Whether the children can record starts. They cannot after a failover to another broker."""
    return pools.kind_of(pool) == "prefork" and link is _own_link(app)


def _start_in_child(lease: tuple[Any, ...], trace: Method, /, *args: Any) -> Any:
    """Returns None if the task did not start."""
    try:
        leasing = _own_link(apps.behind(current_app)).store.leasing
        may_start = leasing.record(Lease(*lease), "early")
    except WatermarksError as error:
        logger.warning("Cannot record a start, so the message goes back: %s", error)
        # The main process may still reach Redis, and would bring the message straight back.
        time.sleep(_PAUSE_SECONDS)
        return None
    return trace(*args) if may_start else None


def _is_under_way(reference: ref[Any]) -> bool:
    request = reference()
    return request is not None and (request in active_requests or request in reserved_requests)


class _Run:
    """One start of a task. It stands between the pool and the request's callbacks."""

    def __init__(self, request: BuryingRequest) -> None:
        self._request = request
        self._message: Message = request.message
        self.has_started = False

    def start(self) -> bool:
        """False if the message has gone back, or is another worker's by now."""
        is_early = not self._request.task.acks_late
        if not self._message.channel.qos.start(self._message, "early" if is_early else "started"):
            task_ready(self._request)
        elif is_early:
            self.detach()
        else:
            self.has_started = True
        return self.has_started

    def detach(self) -> Lease | None:
        if not (detached := self._request.detach(partial(_is_under_way, ref(self._request)))):
            task_ready(self._request)
            return None
        self.has_started = True
        return detached.lease

    def end(self, death: Death | None) -> None:
        """Ends the lease of an early ack, unless a failure has. A late ack ends its own."""
        if detached := self._request.detached:
            if death:
                detached.bury(death)
            else:
                detached.complete()

    def on_accepted(self, callback: Method, *args: Any) -> None:
        if self.start():
            callback(*args)

    def call(self, target: Method, /, *args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs) if self.has_started else None

    def on_return(self, callback: Method, outcome: Any, **kwargs: Any) -> None:
        if not self.has_started:
            return
        if outcome is None and self._request.detached:
            task_ready(self._request)
            self._request.detached.give_back()
            return
        was_cut_short = not isinstance(outcome, tuple) or bool(outcome[0])
        try:
            callback(outcome, **kwargs)
            was_cut_short = self._request.was_interrupted()
        finally:
            self.end(_INTERRUPTED if was_cut_short else None)

    def on_error(self, callback: Method, *args: Any, **kwargs: Any) -> None:
        try:
            callback(*args, **kwargs)
        finally:
            self.end(_INTERRUPTED if self._request._already_cancelled else None)

    def on_timeout(self, callback: Method, soft: bool, timeout: float) -> None:
        try:
            callback(soft, timeout)
        finally:
            if not soft:
                self.end(None)
