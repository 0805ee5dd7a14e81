"""A cheap estimate of how full a queue is, on any broker."""

from __future__ import annotations

import logging
import math
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from celery import Celery, signals

from celery_watermarks import apps
from celery_watermarks.admission import Holding, Load, passed_limit
from celery_watermarks.facts import QueueStatus, State
from celery_watermarks.limits import Limits
from celery_watermarks.producer import keys
from celery_watermarks.records import Admission
from celery_watermarks.transport.naming import check_queue_name

logger = logging.getLogger("celery_watermarks")

CACHE_SECONDS = 1.0
_MOST_ESTIMATES = 10_000


class Reading(NamedTuple):
    depth: int
    limits: Limits
    state: State = "ok"
    """What the broker said, which also covers bytes and an episode that is still open."""
    tenants: Mapping[str, int] = {}
    """The depths of the deepest few."""


class DepthEstimate:
    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._lock = threading.Lock()
        self._reading = Reading(0, Limits())
        self._tried_at = -math.inf
        self._failing = False
        self._sent_before_reading = 0
        self.sent = 0

    def estimate(self, app: Celery) -> Reading:
        """One thread reads. The others go on with the last estimate, if there is one."""
        if self._is_stale() and self._lock.acquire(blocking=self._tried_at == -math.inf):
            try:
                if self._is_stale():
                    self._refresh(app)
            finally:
                self._lock.release()
        reading = self._reading
        return reading._replace(depth=reading.depth + self.sent - self._sent_before_reading)

    def _is_stale(self) -> bool:
        return monotonic() >= self._tried_at + CACHE_SECONDS

    def _refresh(self, app: Celery) -> None:
        # Bad settings are the caller's to hear of; a broker's failures are not.
        read = _reader(app, self._queue)
        sent = self.sent
        try:
            self._reading, self._sent_before_reading, self._failing = read(), sent, False
        except Exception as error:
            if not self._failing:
                logger.warning("Cannot read the depth of queue %r: %s", self._queue, error)
            self._failing = True
        self._tried_at = monotonic()


def _counted_depth(status: QueueStatus) -> int:
    """Without what tenants hold beyond their share, which counts against them alone."""
    if status.tenants and status.hard and status.saturation is not None:
        return min(status.depth, round(status.saturation * status.hard))
    return status.depth


def _reader(app: Celery, queue: str) -> Callable[[], Reading]:
    if apps.uses_watermarks(app):
        apps.link_of(app)  # checks the options

        def read_ours() -> Reading:
            status = apps.status_in_redis(app, queue)
            limits = replace(apps.marks_of(status), tenant_hard=status.tenant_hard)
            tenants = {one.name: one.depth for one in status.tenants}
            return Reading(_counted_depth(status), limits, status.state, tenants)

        return read_ours

    limits = apps.configured_limits(app, queue)

    def read_another() -> Reading:
        if limits.soft is None and limits.hard is None:
            return Reading(0, limits)
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            try:
                declared = connection.default_channel.queue_declare(queue, passive=True)
            except connection.channel_errors as error:
                # Stock Redis has no key for an empty queue.
                if str(getattr(error, "reply_code", "")) != "404":
                    raise
                return Reading(0, limits)
            return Reading(declared.message_count, limits)

    return read_another


_estimates: WeakKeyDictionary[Celery, dict[str, DepthEstimate]] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_estimates.clear)


def estimate(app: Celery, queue: str) -> Reading:
    of_app = _estimates.setdefault(apps.behind(app), {})
    if not (known := of_app.get(queue)):
        check_queue_name(queue)
        signals.before_task_publish.connect(_before_publish)
        if len(of_app) >= _MOST_ESTIMATES:
            of_app.clear()
        known = of_app.setdefault(queue, DepthEstimate(queue))
    return known.estimate(app)


def pressure(app: Celery, queue: str, tenant: object = None) -> State:
    """`"ok"`, `"soft"` or `"saturated"`, for a caller that wants to shed load before it works.

    The answer is up to a second old, plus this process's sends since. If the broker cannot be
    read it is the last estimate, or `"ok"`. With `enforce: False` it stops at `"soft"`.
    With `tenant`, it is also `"saturated"` if that tenant has used up its share.
    """
    depth, limits, state, tenants = estimate(app, queue)
    held, one = Load(depth, 0), Load(1, 0)
    is_full = state == "saturated" or bool(passed_limit(limits, Admission.ORDINARY, held, one))
    if name := keys.text_of("tenant", tenant):
        own = {name: Holding(Load(tenants.get(name, 0), 0))}
        is_full |= bool(passed_limit(limits, Admission.ORDINARY, held, one, name, own))
    if is_full:
        return "saturated" if limits.enforce else "soft"
    return "soft" if limits.soft is not None and depth >= limits.soft else state


def count_send(app: Celery, queue: str) -> None:
    if known := _estimates.get(apps.behind(app), {}).get(queue):
        known.sent += 1


def _before_publish(declare: Any, routing_key: str, **_: Any) -> None:
    queue = getattr(declare[0], "name", routing_key) if declare else routing_key
    for app in list(_estimates):
        count_send(app, queue)
