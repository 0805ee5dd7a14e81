"""Replays at a given rate, or as the queues make room, for a caller that can wait."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice

from celery import Celery
from celery.utils import time as celery_time

from celery_watermarks.dead_letters.removing import Outcome, Progress
from celery_watermarks.dead_letters.replaying import replay
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.records import Letter

_LARGEST_BATCH = 100
_BATCHES_A_SECOND = 5
_PAUSE_FOR_ROOM = 0.25
_SLOWEST = 1 / 3_600


def rate_in(typed: str) -> float:
    """Letters a second, from a rate as Celery's `rate_limit` takes it."""
    try:
        rate = float(celery_time.rate(typed.strip().lower()))
    except (KeyError, ValueError):
        rate = 0
    if not _SLOWEST <= rate < math.inf:
        raise ConfigurationError(f"{typed!r} is no rate. Give one such as 10/s, 100/m or 500/h.")
    return rate


def replay_gradually(
    app: Celery,
    lines: Iterable[Iterable[Letter]],
    outcome: Outcome,
    *,
    to: str | None = None,
    force: bool = False,
    rate: float | None = None,
    wait: bool = False,
    progress: Progress | None = None,
) -> None:
    """Each line keeps its order. The lines take turns, so a full queue holds up only its own."""
    size = min(math.ceil(rate / _BATCHES_A_SECOND), _LARGEST_BATCH) if rate else _LARGEST_BATCH
    turns = deque((iter(line), list[Letter]()) for line in lines)
    due_at, turns_in_vain = 0.0, 0
    while turns:
        line, deferred = turns.popleft()
        if not (batch := [*deferred, *islice(line, size - len(deferred))]):
            continue
        time.sleep(max(due_at - time.monotonic(), 0))
        began, done_before = time.monotonic(), outcome.done
        replay(app, batch, to=to, force=force, defer=wait, outcome=outcome)
        deferred, outcome.deferred = outcome.deferred, []
        turns.append((line, deferred))
        if progress:
            progress(len(batch) - len(deferred))
        due_at = began + (outcome.done - done_before) / rate if rate else 0
        turns_in_vain = turns_in_vain + 1 if len(deferred) == len(batch) else 0
        if turns_in_vain >= len(turns):
            due_at, turns_in_vain = began + _PAUSE_FOR_ROOM, 0
