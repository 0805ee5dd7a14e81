"""Sizes the batches of paced work: those of `feed`, and of the relay's paced rows.

Redis takes or refuses a batch whole, and some of its rules look only at the first message. So a
batch must be small beside the marks, and beside a tenant's share, which only Redis knows.
"""

from __future__ import annotations

from celery_watermarks.admission import Load, room_for_paced
from celery_watermarks.limits import Limits

MOST_MESSAGES = 500
_BATCHES_IN_THE_PACE = 4
_BATCHES_IN_SOFT_WAIT = 10


def largest_batch(limits: Limits, drain_rate: float) -> Load:
    """Small enough to fit long before the queue is empty, and to add little to its wait."""
    room = room_for_paced(limits, Load(0, 0))
    messages = min(-(-room.messages // _BATCHES_IN_THE_PACE), MOST_MESSAGES)
    if wait := limits.soft_wait or limits.hard_wait:
        messages = min(messages, int(drain_rate * wait / _BATCHES_IN_SOFT_WAIT))
    return Load(max(messages, 1), room.bytes // _BATCHES_IN_THE_PACE)


class SlowStart:
    """How many messages to offer next: one after a refusal, and twice what was last stored."""

    def __init__(self) -> None:
        self.size = 1

    def note_stored(self, count: int) -> None:
        self.size = min(max(self.size, 2 * count), MOST_MESSAGES)

    def note_refused(self) -> None:
        self.size = 1
