"""Stores a publish's messages, and waits for room if the sender has asked to."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence

from celery_watermarks.errors import QueueSaturated
from celery_watermarks.records import Outgoing
from celery_watermarks.transport.link import Link

_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0
_STALE_BINDING = (
    "It is one of several queues that are bound to this route. If a rename has left it behind, "
    "remove it with `celery watermarks delete`."
)


def store_patiently(
    link: Link, messages: Sequence[Outgoing], patience: float, *, group: bool = False
) -> list[str]:
    """Returns the first task's id for each duplicate."""
    # Room that this process has made must count.
    if link.keeper.unsent:
        link.keeper.flush()
    deadline, pause = time.monotonic() + patience, _SHORTEST_PAUSE
    while True:
        remaining = deadline - time.monotonic()
        try:
            return link.store.publishing.publish(messages, group=group, will_wait=remaining > 0)
        except QueueSaturated as refusal:
            if remaining <= 0 or not refusal.can_fit:
                if _gets_copies(refusal, messages):
                    raise refusal.advising(_STALE_BINDING) from None
                raise
        time.sleep(min(random.uniform(pause / 2, pause), remaining))
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def _gets_copies(refusal: QueueSaturated, messages: Sequence[Outgoing]) -> bool:
    """One publish has the same id in every queue that it is routed to."""
    own = {message.id for message in messages if message.queue == refusal.queue}
    copied = any(message.id in own for message in messages if message.queue != refusal.queue)
    return copied and refusal.reason != "memory"
