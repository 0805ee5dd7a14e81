"""Makes the `QueueSaturated` for a script's refusal, with an estimate of when to come back."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

from celery_watermarks.errors import QueueSaturated, WatermarksError
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.memory import memory_at, memory_use
from celery_watermarks.store.session import Session

SOONEST_RETRY = 1.0
LATEST_RETRY = 60.0
# Finding what holds the memory asks about every queue, which a flood of refusals must not.
_HOLDERS_SECONDS = 5.0
_ADVICE = {
    b"cap": "That share is fixed by 'tenant_hard', which you can raise.",
    b"pause": "Its task is paused: `celery watermarks resume --task` lets those messages run.",
    b"pace": "Paced work keeps to 'soft_wait', or to half of 'hard_wait'.",
}


def at_limit(queue: str, outcome: Sequence[Any]) -> QueueSaturated:
    """Reads the details of `lua/include/refusal.lua`. `used` and `adding` are in the `unit`."""
    reason, depth, limit, can_fit, unit, used, adding, drain_rate, tenant, cause = outcome
    # Coming back for the last free place invites another refusal, so aim for a tenth free.
    excess = used + adding - 0.9 * limit
    if reason == b"dead" or cause == b"pause":
        wait = LATEST_RETRY
    elif reason == b"wait":
        # With no estimate there is only the age of the oldest, which says nothing of its end.
        wait, limit = (excess if unit == b"ms" else limit) / 1000, limit / 1000
        wait = round(min(max(wait, SOONEST_RETRY) * random.uniform(1, 1.5), LATEST_RETRY), 1)
    else:
        share = min(excess / max(used, 1), 1)
        wait = _retry_after(share * (depth if unit == b"bytes" else used), float(drain_rate))
    named, advice = tenant.decode(errors="replace") or None, _ADVICE.get(cause, "")
    return QueueSaturated(queue, depth, limit, reason.decode(), wait, bool(can_fit), advice, named)


def at_maxmemory(session: Session, catalog: Catalog, queue: str, counted: int) -> QueueSaturated:
    """`counted` messages are added to the queue's refusals."""
    depth = session.server.run(session.call("count_refusal", queue, amount=counted))
    maxmemory = memory_at(session, queue, 0).maxmemory

    def read_cause() -> str:
        try:
            uses = memory_use(session, catalog.queues())
        except WatermarksError:
            return "Run `celery watermarks doctor`, or raise maxmemory."
        fullest = max(uses, key=lambda use: use.used - (use.maxmemory or math.inf))
        return f"{fullest.holders} {fullest.remedy}"

    cause = session.recently("holders", _HOLDERS_SECONDS, read_cause)
    return QueueSaturated(queue, depth, maxmemory, "memory", LATEST_RETRY, True, cause)


def _retry_after(to_drain: float, drain_rate: float) -> float:
    if drain_rate <= 0:
        return LATEST_RETRY
    return round(min(max(to_drain / drain_rate, SOONEST_RETRY), LATEST_RETRY), 1)
