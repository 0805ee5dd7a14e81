"""The `Strategy` of a common message: one in protocol 2 that may start now.

It gives the task, signal handlers, monitors and `inspect` what Celery's own strategy would. Any
other message goes to that, as do all those of a task whose app has changed how it is received.
"""

from __future__ import annotations

import logging
import sys
from functools import partial
from types import FunctionType
from typing import Any

from celery import Task, signals
from celery.app import trace
from celery.worker import state
from celery.worker.request import Request

from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.worker import pools
from celery_watermarks.worker.lean_request import LeanRequest, sends_task_events
from celery_watermarks.worker.request import BuryingRequest
from celery_watermarks.worker.subclassing import extend

# Celery's, since users filter and route the line "Task ... received" by this name.
logger = logging.getLogger("celery.worker.strategy")


def is_celerys(function: Any) -> bool:
    """False for a wrapper too, whatever name it has taken."""
    return type(function) is FunctionType and function.__globals__["__name__"].startswith("celery.")


def suits(task: Task, strategy: Any) -> bool:
    """Whether the task has Celery's `Request`, and `strategy` is Celery's, made in Celery's way."""
    return (
        task.Request is extend(Request, BuryingRequest)
        and task.Strategy == Task.Strategy
        and is_celerys(getattr(task.start_strategy, "__func__", None))
        and is_celerys(strategy)
    )


class LeanStrategy:
    """It reads the task's settings once, as Celery's does, and is rebuilt whenever that is."""

    def __init__(self, task: Task, consumer: Any, stands_in_for: Any) -> None:
        self.stands_in_for = stands_in_for
        self._task = task
        self._consumer = consumer
        self._logs = logger.isEnabledFor(logging.INFO)
        self._is_in_process = pools.kind_of(consumer.pool) in pools.IN_PROCESS
        # Celery 5.6 has only the second.
        self._call_soon = getattr(consumer, "call_soon_ack", consumer.call_soon)
        app = consumer.app
        # From where Celery's request takes it, since a profiler may have wrapped it there.
        name = "fast_trace_task" if app.use_fast_trace_task else "trace_task_ret"
        tracer = getattr(sys.modules[Request.__module__], name)
        attributes = {
            "pool_runs": staticmethod(tracer),
            "usual_limits": (task.time_limit, task.soft_time_limit),
            "__module__": Request.__module__,
        }
        self._request_class = type(Request.__name__, (LeanRequest,), attributes)
        self._uses_utc = app.uses_utc_timezone()
        self._connection_errors = consumer.connection_errors

    def takes(self, message: Message) -> bool:
        headers, consumer = message.headers, self._consumer
        return (
            _has_usual_body(message)
            and headers.get("eta") is None
            and headers.get("expires") is None
            and isinstance(task_id := headers.get("id"), str)
            and task_id not in state.revoked
            and (consumer.disable_rate_limits or not consumer.task_buckets[self._task.name])
            # After a reconnect Celery lowers the prefetch limit, and its own acks raise it again.
            and consumer._maximum_prefetch_restored
        )

    def __call__(self, message: Message) -> None:
        consumer = self._consumer
        request = self._request_class(
            message,
            app=consumer.app,
            task=self._task,
            hostname=consumer.hostname,
            eventer=consumer.event_dispatcher,
            connection_errors=self._connection_errors,
            utc=self._uses_utc,
            # An ack does no I/O, so it need not wait for the event loop's next turn.
            on_ack=message.ack_log_error,
            on_reject=partial(self._call_soon, message.reject_log_error),
        )
        if self._logs:
            _log_receipt(request)
        if is_shown := signals.task_received.receivers or consumer.on_task_message:
            signals.task_received.send(sender=consumer, request=request)
        # A handler may keep or change what it is shown. And a child gets its job as a pickle, for
        # which a deeply nested workflow may be too much. A registered decoder may load a row, which
        # must be as it is when the task starts, and not as it was when the message was prefetched.
        can_pass = message.is_plain_json and (self._is_in_process or _is_in_no_workflow(message))
        if is_shown or not can_pass:
            request.keeps_its_payload = True
        if sends_task_events(consumer.event_dispatcher):
            _send_receipt(request)
        state.task_reserved(request)
        for callback in consumer.on_task_message:
            callback(request)
        consumer.on_task_request(request)


def _has_usual_body(message: Message) -> bool:
    """Whether it has been decoded, into arguments, keyword arguments and a workflow."""
    match message.decoded:
        case [list() | tuple(), dict(), dict()]:
            return True
    return False


def _is_in_no_workflow(message: Message) -> bool:
    return not any(message.decoded[2].values())


def _log_receipt(request: LeanRequest) -> None:
    shown = {"args": request.argsrepr, "kwargs": request.kwargsrepr, "eta": None}
    fields = {"id": request.id, "name": request.name, **shown}
    logger.info(trace.LOG_RECEIVED, fields, extra={"data": fields})


def _send_receipt(request: LeanRequest) -> None:
    request.send_event(
        "task-received",
        name=request.name,
        args=request.argsrepr,
        kwargs=request.kwargsrepr,
        root_id=request.root_id,
        parent_id=request.parent_id,
        retries=request.request_dict.get("retries", 0),
        eta=None,
        expires=request.expires and request.expires.isoformat(),
    )
