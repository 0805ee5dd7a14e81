"""Tells Redis when tasks that wait for room hold all of a worker's slots.

Only the worker's main process knows its slots, its queues and what it has prefetched. A waiter in
that process calls it, and one in a child reaches it through Redis. See `transport/deadlocks.py`.
"""

from __future__ import annotations

import logging
import math
from collections import Counter
from time import monotonic
from typing import Any

from celery_watermarks.errors import WatermarksError
from celery_watermarks.store.redis.subscriber import Push
from celery_watermarks.store.waiters import Waiters
from celery_watermarks.transport import slots
from celery_watermarks.transport.consumer.listening import Listener
from celery_watermarks.worker import pools

logger = logging.getLogger("celery_watermarks")

_SECONDS_BETWEEN_REPORTS = 0.2


class StallReporter:
    def __init__(self, celery_consumer: Any, channel: Any) -> None:
        self._consumer = celery_consumer
        self._link = channel.link
        self._event_loop = channel.connection.event_loop
        self._worker = slots.worker_id(celery_consumer.hostname)
        self._reported_at = -math.inf
        name = self._link.store.keys.worker_channel(self._worker)
        self._listener = Listener(name, False, self._on_push)
        self._event_loop.listen(self._listener)
        if pools.kind_of(celery_consumer.pool) in pools.IN_PROCESS:
            slots.in_process[self._worker] = self._on_waiters

    def close(self) -> None:
        if slots.in_process.get(self._worker) == self._on_waiters:
            del slots.in_process[self._worker]
        self._event_loop.unlisten(self._listener)

    def _on_push(self, push: Push) -> None:
        if push.data.isdigit():
            self._on_waiters(int(push.data))

    def _on_waiters(self, count: int) -> None:
        size = pools.slots_of(self._consumer)
        if not 0 < size <= count or monotonic() < self._reported_at + _SECONDS_BETWEEN_REPORTS:
            return
        self._reported_at = monotonic()
        held = Counter(lease.queue for lease in list(self._link.keeper.held))
        tasks = self._consumer.task_consumer
        names = [queue.name for queue in tasks.queues] if tasks else []
        leases = {name: held[name] for name in names if tasks.consuming_from(name)}
        try:
            Waiters(self._link.store.session).report_stall(self._worker, size, leases)
        except WatermarksError as error:
            logger.debug("Could not report that every slot waits for room: %s", error)
