"""Sizes the batches of paced work: those of `feed`, and of the relay's paced rows.

Redis takes or refuses a batch whole, and some of its rules look only at the first message. So a
batch must be small beside the marks, and beside a tenant's share, which only Redis knows.
"""

from __future__ import annotations

import math

from celery_watermarks.admission import Load, room_for_paced
from celery_watermarks.facts import QueueStatus
from celery_watermarks.limits import Limits

MOST_MESSAGES = 500
_BATCHES_IN_THE_PACE = 4
_BATCHES_IN_SOFT_WAIT = 10


def largest_batch(status: QueueStatus) -> Load:
    """Small enough to fit long before the queue is empty, and to add little to its wait."""
    marks = Limits(soft=status.soft, hard=status.hard, hard_bytes=status.hard_bytes)
    room = room_for_paced(marks, Load(0, 0))
    share = min(room.messages, status.tenant_hard or room.messages)
    messages = min(math.ceil(share / _BATCHES_IN_THE_PACE), MOST_MESSAGES)
    if wait := status.soft_wait or status.hard_wait:
        messages = min(messages, int(status.drain_rate * wait / _BATCHES_IN_SOFT_WAIT))
    return Load(max(messages, 1), room.bytes // _BATCHES_IN_THE_PACE)


class SlowStart:
    """How many messages to offer next: one after a refusal, and twice what was last stored."""

    def __init__(self) -> None:
        self.size = 1

    def note_stored(self, count: int) -> None:
        self.size = min(max(self.size, 2 * count), MOST_MESSAGES)

    def note_refused(self) -> None:
        self.size = 1
