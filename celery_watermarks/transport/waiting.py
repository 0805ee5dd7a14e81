"""Stores a publish's messages, and waits for room if the sender has asked to."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence

from celery_watermarks.errors import QueueSaturated
from celery_watermarks.records import Outgoing
from celery_watermarks.transport.deadlocks import RENEW_SECONDS, DeadlockWatch
from celery_watermarks.transport.link import Link

_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0
_STALE_BINDING = (
    "It is one of several queues that are bound to this route. If a rename has left it behind, "
    "remove it with `celery watermarks delete`."
)
_DEADLOCK = (
    "Waiting would not help: every worker slot that could drain this queue is held by a task that "
    "waits for room. Give this task postpone=True, so that it frees its slot while the queue is "
    "full, or run it on workers that do not serve the queue."
)


class Wait:
    """One send's wait for room, from its first refusal. The caller sleeps, and tries again."""

    def __init__(self, link: Link, patience: float) -> None:
        self.deadline = time.monotonic() + patience
        self._pause = _SHORTEST_PAUSE
        self._watch = DeadlockWatch.for_this_slot(link.store)
        self.is_deadlocked = False

    def has_time(self) -> bool:
        """False if the next try is the last, so that its refusal is counted as final."""
        return not self.is_deadlocked and time.monotonic() < self.deadline

    def pause_after(self, refusal: QueueSaturated) -> float:
        """How many seconds to sleep before the next try."""
        self.is_deadlocked = bool(self._watch and self._watch.must_give_up(refusal))
        pause = 0 if self.is_deadlocked else random.uniform(self._pause / 2, self._pause)
        self._pause = min(self._pause * 1.5, RENEW_SECONDS if self._watch else _LONGEST_PAUSE)
        return max(min(pause, self.deadline - time.monotonic()), 0)

    def end(self) -> None:
        if self._watch:
            self._watch.end()


def store_patiently(
    link: Link, messages: Sequence[Outgoing], patience: float, *, group: bool = False
) -> list[str]:
    """Returns the first task's id for each duplicate."""
    # Room that this process has made must count.
    if link.keeper.unsent:
        link.keeper.flush()
    publish, wait = link.store.publishing.publish, None
    try:
        while True:
            will_wait = wait.has_time() if wait else patience > 0
            try:
                return publish(messages, group=group, will_wait=will_wait)
            except QueueSaturated as refusal:
                if not (will_wait and refusal.can_fit):
                    raise with_advice(refusal, messages, wait) from None
                wait = wait or Wait(link, patience)
                pause = wait.pause_after(refusal)
            time.sleep(pause)
    finally:
        if wait:
            wait.end()


def with_advice(
    refusal: QueueSaturated, messages: Sequence[Outgoing], wait: Wait | None
) -> QueueSaturated:
    """A final refusal, with what only the sender knows of its cause."""
    if wait and wait.is_deadlocked:
        return refusal.advising(_DEADLOCK)
    return refusal.advising(_STALE_BINDING) if _gets_copies(refusal, messages) else refusal


def _gets_copies(refusal: QueueSaturated, messages: Sequence[Outgoing]) -> bool:
    """One publish has the same id in every queue that it is routed to."""
    own = {message.id for message in messages if message.queue == refusal.queue}
    copied = any(message.id in own for message in messages if message.queue != refusal.queue)
    return copied and refusal.reason != "memory"
