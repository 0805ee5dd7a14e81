"""Makes the `QueueSaturated` for a script's refusal, with an estimate of when to come back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from celery_watermarks.errors import QueueSaturated
from celery_watermarks.store.server import Call
from celery_watermarks.store.session import Session

SOONEST_RETRY = 1.0
LATEST_RETRY = 60.0


def at_limit(queue: str, outcome: Sequence[Any]) -> QueueSaturated:
    """In `outcome`, `used` and `adding` are in the unit of the limit: messages or bytes."""
    reason, depth, limit, can_fit, used, adding, drain_rate = outcome
    # Coming back for the last free place invites another refusal, so aim for a tenth free.
    share = min((used + adding - 0.9 * limit) / max(used, 1), 1)
    wait = _retry_after(share * depth, float(drain_rate))
    return QueueSaturated(queue, depth, limit, reason.decode(), wait, bool(can_fit))


def at_maxmemory(session: Session, queue: str, read_depth: Call) -> QueueSaturated:
    depth = session.server.run(read_depth)
    return QueueSaturated(queue, depth, session.maxmemory(queue), "memory", LATEST_RETRY)


def _retry_after(to_drain: float, drain_rate: float) -> float:
    if drain_rate <= 0:
        return LATEST_RETRY
    return round(min(max(to_drain / drain_rate, SOONEST_RETRY), LATEST_RETRY), 1)
