"""The bootstep that gives one worker our consumer class and pool class.

Each is put in front of the class that the app has chosen. Celery's own classes are not changed,
so any other worker in the process is as it would be without us.
"""

from __future__ import annotations

from typing import Any

from celery import bootsteps, signals
from celery.concurrency.asynpool import AsynPool, ResultHandler
from celery.concurrency.base import BasePool
from celery.utils.imports import symbol_by_name
from celery.worker import WorkController
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from celery_watermarks import apps
from celery_watermarks.compat import cold_shutdown, tracer_shortcuts, worker_patches
from celery_watermarks.compat.checking import require
from celery_watermarks.compat.pipes import DirectPool
from celery_watermarks.transport import slots
from celery_watermarks.worker import request, startup
from celery_watermarks.worker.consumer import BuryingConsumer, LeasingConsumer
from celery_watermarks.worker.guarding import Guard
from celery_watermarks.worker.starting import StartingPool
from celery_watermarks.worker.subclassing import adopt, extend

# The methods that we override or call, with the parameters that we name. If Celery renamed one,
# our override would never run, and nothing else would show it.
_RELIED_ON = (
    (Request, "__init__", "on_ack", "on_reject", "task", "eventer", "connection_errors", "utc"),
    (Request, "execute_using_pool", "pool"),
    (Request, "on_failure", "exc_info"),
    (Request, "on_timeout", "soft", "timeout"),
    (Request, "_announce_revoked", "expired"),
    (Request, "acknowledge"),
    (Request, "reject", "requeue"),
    (Consumer, "update_strategies"),
    (Consumer, "register_with_event_loop", "hub"),
    (Consumer, "reset_rate_limits"),
    (Consumer, "on_close"),
    (Consumer, "cancel_active_requests"),
    (BasePool, "apply_async", "target"),
    (BasePool, "register_with_event_loop"),
    (AsynPool, "flush"),
    (ResultHandler, "_make_process_result", "hub"),
    (WorkController, "_process_task"),
)


class Watermarks(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery makes every step before any step makes the pool or the consumer."""

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        _prepare(worker)
        self._has_leases = apps.reads_watermarks(worker.app)
        ours = LeasingConsumer if self._has_leases else BuryingConsumer
        worker.consumer_cls = extend(symbol_by_name(worker.consumer_cls), ours)
        if self._has_leases:
            worker.pool_cls = extend(extend(worker.pool_cls, DirectPool), StartingPool)
            worker_patches.apply_for_leases()
            tracer_shortcuts.apply()

    def start(self, worker: Any) -> None:
        if self._has_leases:
            cold_shutdown.wrap_handlers(worker)


def adopt_if_missed(consumer: Any) -> None:
    """Does the step's work for a worker that is about to consume from us, and was built without it.

    It has failed over from another broker, or Kombu loaded the transport only after `worker_init`,
    as it does for `watermarks+redis://` under gevent.
    """
    if isinstance(consumer, LeasingConsumer):
        return
    worker = consumer.controller
    unguarded = worker._process_task
    _prepare(worker)
    if consumer.on_task_request == unguarded:
        consumer.on_task_request = worker._process_task
    startup.note_worker(worker)
    adopt(consumer, LeasingConsumer)
    adopt(consumer.pool, StartingPool)
    worker_patches.apply_for_leases()
    cold_shutdown.wrap_handlers(worker)
    consumer.update_strategies()


def _prepare(worker: Any) -> None:
    for owner, name, *parameters in _RELIED_ON:
        require(owner, name, *parameters)
    worker_patches.apply_for_burials()
    slots.name_this_process()
    signals.task_failure.connect(request.on_task_failure, weak=False)
    # A patch of this one worker: Celery has no hook between a slot's release and the next start.
    if not isinstance(worker._process_task, Guard):
        worker._process_task = Guard(worker, worker._process_task)
