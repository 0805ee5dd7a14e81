"""The patches that every process needs, most of them for sending.

They are applied when a process first uses the package: its URL, `install` or `WatermarkTask`. Each
wrapper's docstring gives its reason, and each leaves an app alone that does not use us.
"""

from __future__ import annotations

import logging
import sys
from functools import cache
from typing import Any

import celery
import kombu
from celery.backends.base import Backend
from celery.backends.redis import RedisBackend, ResultConsumer
from celery.canvas import _chain, _chord, group
from celery.result import AsyncResult, ResultSet

from celery_watermarks.compat import async_methods, flower, result_waits, worker_patches
from celery_watermarks.compat.patching import Method, wrap
from celery_watermarks.errors import NotStored
from celery_watermarks.producer import (
    context,
    eager,
    outbox_batch,
    quiet_backend,
    sends,
    tenants,
    workflows,
)
from celery_watermarks.wording import escape_arguments

_FLOWERS_BROKERS = "flower.utils.broker"


@cache
def apply() -> None:
    wrap(celery.Celery, "send_task", sends.send_task, "result_cls")
    for name in ("retry", "replace", "add_to_chord"):
        wrap(celery.Task, name, workflows.send_next_step)
    wrap(celery.Task, "apply", eager.apply, "headers")
    wrap(Backend, "mark_as_failure", tenants.fail_for_tenant, "request")
    wrap(group, "apply_async", workflows.send_group, "add_to_parent")
    wrap(_chord, "run", workflows.send_chord, "header")
    for workflow in (_chain, _chord, group):
        wrap(workflow, "apply_async", workflows.send_workflow)
    wrap(kombu.Producer, "__exit__", _keep_connection_after_refusal, "exc_type")
    wrap(kombu.Producer, "maybe_declare", sends.declare_unless_known, "entity")
    wrap(RedisBackend, "on_task_call", sends.subscribe_if_awaited, "task_id")
    wrap(RedisBackend, "add_pending_result", _note_wait, "result")
    wrap(ResultConsumer, "on_wait_for_pending", result_waits.begin_wait, "result")
    wrap(ResultConsumer, "_reconnect_pubsub", result_waits.reconnect)
    AsyncResult.duplicate = False
    async_methods.add()
    logging.getLogger("celery_watermarks").addFilter(escape_arguments)
    worker_patches.apply()


@cache
def apply_for_outbox() -> None:
    """Only a process that has an outbox needs these."""
    apply()
    backend_of = celery.Celery.backend.fget
    celery.Celery.backend = property(lambda app: outbox_batch.backend_in_use(backend_of(app)))
    wrap(ResultSet, "iter_native", _subscribe_before_waiting)


def apply_to_flower_if_loaded() -> None:
    """Flower may be imported after the app, but always before it asks for the broker's URL."""
    if _FLOWERS_BROKERS in sys.modules:
        _apply_to_flower()


@cache
def _apply_to_flower() -> None:
    wrap(sys.modules[_FLOWERS_BROKERS].Broker, "__new__", flower.new_reader)


def _keep_connection_after_refusal(original: Method, producer: Any, *exc_info: Any) -> Any:
    """Kombu takes any error for a broken connection, and would declare every queue again."""
    refused = isinstance(exc_info[1], NotStored)
    return original(producer, *((None, None, None) if refused else exc_info))


def _note_wait(original: Method, backend: Any, result: Any, *args: Any, **options: Any) -> Any:
    """A workflow that is refused must take back the waits that Celery began as it built it."""
    if (sender := context.innermost()) and sender.awaited is not None:
        sender.awaited.append(result)
    return original(backend, result, *args, **options)


def _subscribe_before_waiting(original: Method, members: Any, /, *args: Any, **options: Any) -> Any:
    """A group's members subscribe as they are sent, which those in the outbox have not."""
    quiet_backend.subscribe_members(members)
    return original(members, *args, **options)
