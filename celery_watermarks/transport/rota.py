"""Decides which of a consumer's queues to claim from, and how much from each."""

from __future__ import annotations

import math
from time import monotonic

from celery_watermarks.store.leasing import Claim

# Wake-ups and the due times that claims return say when to ask. This is only a safety net.
_LONGEST_SILENCE = 120.0
_CONTESTED_SECONDS = 0.1


class Rota:
    """A queue is *awake* from a wake-up until a claim finds it empty."""

    def __init__(self, strategy: str) -> None:
        self._strategy = strategy
        self._rank: dict[str, int] = {}
        self._awake: dict[str, None] = {}
        self._with_control: set[str] = set()
        self._unseen: set[str] = set()
        self._asleep_until: dict[str, float] = {}
        self._contested_until: dict[str, float] = {}
        self._first_alarm = math.inf

    def add(self, queue: str) -> None:
        self._rank.setdefault(queue, max(self._rank.values(), default=0) + 1)
        self._unseen.add(queue)
        self.wake(queue)

    def remove(self, queue: str) -> None:
        for table in (self._rank, self._awake, self._asleep_until, self._contested_until):
            table.pop(queue, None)
        self._unseen.discard(queue)
        self._with_control.discard(queue)

    def wake(self, queue: str, *, has_control: bool = False) -> None:
        """The queue has been empty, so other consumers may be idle."""
        self._contested_until[queue] = monotonic() + _CONTESTED_SECONDS
        self._line_up(queue, has_control)

    def backlog_at(self) -> float:
        """From when an awake queue has had messages for so long that no consumer of it is idle."""
        return min([self._contested_until[queue] for queue in self._awake], default=math.inf)

    def _line_up(self, queue: str, has_control: bool) -> None:
        self._awake[queue] = None
        self._asleep_until.pop(queue, None)
        if has_control:
            self._with_control.add(queue)

    @property
    def ask_at(self) -> float:
        return 0 if self._awake else self._first_alarm

    def ring_alarms(self) -> None:
        if (now := monotonic()) >= self._first_alarm:
            for queue in [queue for queue, until in self._asleep_until.items() if until <= now]:
                self.wake(queue)
            self._first_alarm = min(self._asleep_until.values(), default=math.inf)

    def share_out(self, room: int) -> dict[str, int]:
        if self._unseen and len(self._rank) > 1:
            # Claiming nothing still tells which queues hold control messages, or nothing at all.
            return dict.fromkeys(self._unseen, 0)
        if self._with_control and len(self._awake) > 1:
            return dict.fromkeys(list(self._with_control)[:room], 1)
        if self._strategy == "round_robin":
            queues = list(self._awake)[:room]
        else:
            order = self._rank.__getitem__ if self._strategy == "priority" else None
            queues = sorted(self._awake, key=order)[:1]
        return {q: (room + len(queues) - 1 - n) // len(queues) for n, q in enumerate(queues)}

    def record(self, claim: Claim) -> None:
        queue = claim.queue
        if queue not in self._rank:
            return
        # Out and in again, to the back of the line.
        self._awake.pop(queue, None)
        self._with_control.discard(queue)
        self._unseen.discard(queue)
        if claim.following == "none":
            sleep = (
                _LONGEST_SILENCE if claim.due_in is None else min(claim.due_in, _LONGEST_SILENCE)
            )
            self._asleep_until[queue] = monotonic() + sleep
            self._first_alarm = min(self._asleep_until.values())
        else:
            self._line_up(queue, claim.following == "control")
