"""Stands between a channel and the Celery worker that takes its tasks from it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from celery import Task
from celery.worker.state import task_ready
from kombu.exceptions import ContentDisallowed, DecodeError

from celery_watermarks.producer import flow_options
from celery_watermarks.records import Claimed
from celery_watermarks.transport import flow_headers, native_threads
from celery_watermarks.transport.consumer.application import Application
from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.worker import guarding, keying, notifying, pools
from celery_watermarks.worker.abandoned import Inspector
from celery_watermarks.worker.lean_strategy import LeanStrategy, is_celerys
from celery_watermarks.worker.maintenance import MaintenanceThread
from celery_watermarks.worker.reporting import Reporter
from celery_watermarks.worker.stalls import StallReporter
from celery_watermarks.worker.throttles import Declarer
from celery_watermarks.worker.unregistered import Unregistered

_NUMBER = (int, float)


class Receiver(Application):
    def __init__(self, celery_consumer: Any, channel: Any) -> None:
        self.name = celery_consumer.controller.hostname
        self._app = celery_consumer.app
        self._channel = channel
        self._kombu_consumer: Any = celery_consumer.task_consumer
        self._state = celery_consumer.controller.state
        self._hub = celery_consumer.hub
        self._consumer = celery_consumer
        self._unregistered = Unregistered(celery_consumer)
        self._throttles = Declarer(self._app, channel.link.store)

        pool = pools.kind_of(celery_consumer.pool)
        self._slots, self._count_slots_at = max(pools.slots_of(celery_consumer), 1), 0.0
        self._pool_keeps_its_backlog = pool == "thread"
        # With greenlets only a socket's own thread may read it, and the keeper is another.
        is_native = not native_threads.is_replaced()
        self.runs_in_its_loop = pool == "solo" and is_native
        self.runs_beside_its_loop = bool(self._hub) and pool != "solo" and is_native
        self.runs_several = self._slots > 1
        if self._hub:
            self.queues_its_acks = self._pool_keeps_its_backlog
        else:
            self.queues_its_acks = not hasattr(celery_consumer, "call_soon_ack")

        self._stalls = StallReporter(celery_consumer, channel)
        keeper = channel.link.keeper
        keeper.inspectors[channel] = Inspector(celery_consumer, channel.qos)
        self._maintenance = MaintenanceThread(self._app, keeper.store_for_a_thread())
        self._reporter = Reporter(self.name, channel)
        self.ended = self._reporter.ended

    def close(self) -> None:
        self._maintenance.stop()
        self._reporter.stop()
        self._stalls.close()
        self._channel.link.keeper.inspectors.pop(self._channel, None)

    def start_consuming(self, queue: str) -> None:
        self._throttles.declare_to(queue)

    def knows_task(self, digest: bytes) -> bool:
        return self._unregistered.knows(digest)

    def notify_waiters(self, queue: str) -> None:
        notifying.notify_waiters(self._app, self._channel.link.store, queue)

    def idle_slots(self) -> int:
        # An operator or the autoscaler may change the pool's size.
        if (now := monotonic()) >= self._count_slots_at:
            self._slots, self._count_slots_at = max(pools.slots_of(self._consumer), 1), now + 1
        return max(self._slots - len(self._state.reserved_requests), 0)

    def catch_up(self) -> bool:
        if not hasattr(self._hub, "_pop_ready"):
            return False
        # The acks that Celery leaves for the loop's next turn.
        if self._hub._ready:
            for callback in self._hub._pop_ready():
                callback()
        return not self._is_stopping()

    def _is_stopping(self) -> bool:
        return self._state.should_stop is not None or self._state.should_terminate is not None

    def receive(self, message: Message, callback: Callable[..., Any], claimed: Claimed) -> None:
        owner: Any = getattr(callback, "__self__", None)
        if owner is not self._kombu_consumer:
            super().receive(message, callback, claimed)
            return
        if claimed.revoked:
            self._state.revoked.add(claimed.task_id)
        message.accept = self._kombu_consumer.accept
        try:
            if self._turns_away(message, claimed):
                return
            if not claimed.suspect or self._may_receive(message):
                (self._lean_strategy_for(message) or callback)(message)
        except Exception as error:
            if guarding.is_the_workers(error):
                raise
            request = self._state.requests.get(claimed.task_id)
            # Celery ends the worker on purpose after a task's `MemoryError`.
            if isinstance(error, MemoryError) and not self._channel.qos.holds(message):
                raise
            if request and request.message is message:
                task_ready(request)
            guarding.bury(message, error)
        if claimed.charged:
            message.channel.qos.note_read(message)

    def _turns_away(self, message: Message, claimed: Claimed) -> bool:
        """Whether the message has gone back to its queue, or been buried, instead of being run."""
        fields = message.headers if "task" in message.headers else _protocol_1_fields(message)
        if not isinstance(name := fields.get("task"), str) or "id" not in fields:
            self._check_shape(message)
            return False
        try:
            self._consumer.strategies[name]
        except KeyError:
            self._unregistered.take(message, claimed, fields)
            return True
        self._check_shape(message)
        task = self._app._tasks.get(name)
        if not (flow_options.of_task(task) or (task and flow_headers.KEYS in message.headers)):
            return False
        lease = self._channel.qos.unsettled[message.delivery_tag].lease
        self._throttles.note_arrival(lease.queue, task)
        return keying.gives_back(task, message, claimed)

    def _lean_strategy_for(self, message: Message) -> LeanStrategy | None:
        """None for an uncommon message, and if the app has put code of its own in its way."""
        if not isinstance(name := message.headers.get("task"), str):
            return None
        lean: LeanStrategy | None = self._consumer.lean_strategies.get(name)
        is_unchanged = (
            lean
            and lean.stands_in_for is self._consumer.strategies[name]
            and is_celerys(self._kombu_consumer.on_message)
        )
        return lean if lean and is_unchanged and lean.takes(message) else None

    def _may_receive(self, suspect: Message) -> bool:
        """Records a suspect's start now if its task has its own `Strategy`, which may hide it."""
        task = self._app.tasks.get(suspect.headers.get("task"))
        return not task or task.Strategy == Task.Strategy or suspect.channel.qos.start(suspect)

    def _check_shape(self, message: Message) -> None:
        """Raises for the faults that Celery finds only in its pool, where it dies or drops them."""
        if limits := message.headers.get("timelimit"):
            hard, soft = limits
            if (hard and not isinstance(hard, _NUMBER)) or (soft and not isinstance(soft, _NUMBER)):
                raise TypeError(f"Time limits must be numbers, not {limits!r}.")
        if "task" in message.headers and not message.errors:
            try:
                body = message.decode()
            except (ContentDisallowed, DecodeError):
                return
            if isinstance(body, (list, tuple)) and not isinstance(body[1], (dict, Mapping)):
                raise TypeError("A task's keyword arguments must be a mapping.")

    def running_messages(self) -> dict[int, Callable[[], bool]]:
        """The messages that a pool has, or may have, started."""
        stopping = self._is_stopping()
        requests = {*self._state.active_requests, *self._state.reserved_requests}
        return {
            request.message.delivery_tag: partial(self._still_runs, weakref.ref(request))
            for request in requests
            if request.message.channel is self._channel
            and (request in self._state.active_requests or (request._apply_result and not stopping))
        }

    def _still_runs(self, reference: weakref.ref[Any]) -> bool:
        request = reference()
        if request is None or request._already_cancelled:
            return False
        waits_for_a_thread = self._pool_keeps_its_backlog and not request.time_start
        return waits_for_a_thread or request in self._state.active_requests


def _protocol_1_fields(message: Message) -> dict[str, Any]:
    # Celery will fail to decode it too, and deals with that.
    with suppress(Exception):
        if not message.errors and isinstance(body := message.decode(), dict):
            return body
    return {}
