"""Approximate marks on a broker that has none, for users who cannot switch yet."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from celery import Celery

from celery_watermarks.admission import Load, passed_limit
from celery_watermarks.errors import QueueSaturated
from celery_watermarks.outbox import storage
from celery_watermarks.producer import context, depth_estimates, spilling
from celery_watermarks.records import CONTROL_LANE
from celery_watermarks.transport import sending


def admit(app: Celery, queue: str, options: Mapping[str, Any]) -> None:
    """Return when the send may go, or raise the refusal."""
    sender = context.current(app)
    is_control = sending.lane_of(options) == CONTROL_LANE
    if is_control or sender.admission.exempt or (sender.all_or_none and sender.has_sent):
        return
    if spills := options.get("on_saturated") == "spill":
        storage.needed_for(spilling.OPTION)
    deadline = time.monotonic() + (0 if spills else sending.patience_of(options))
    while True:
        depth, limits, *_ = depth_estimates.estimate(app, queue)
        # Another broker does not say how many bytes a queue holds.
        passed = passed_limit(limits, sender.admission, Load(depth, 0), Load(1, 0))
        if not (passed and limits.enforce):
            return
        reason, limit, _ = passed
        if (remaining := deadline - time.monotonic()) <= 0:
            raise QueueSaturated(queue, depth, limit, reason, depth_estimates.CACHE_SECONDS)
        time.sleep(min(remaining, depth_estimates.CACHE_SECONDS / 4))
