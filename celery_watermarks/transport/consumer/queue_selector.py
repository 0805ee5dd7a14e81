"""Decides which of a consumer's queues to claim from, and how much from each."""

from __future__ import annotations

import itertools
import math
from time import monotonic

from celery_watermarks.records import CONTROL_LANE, FIRST_LANE, LAST_LANE
from celery_watermarks.store.leasing import Claim

# Wake-ups and the due times that claims return say when to ask. This is only a safety net.
_LONGEST_SILENCE = 120.0
_CONTESTED_SECONDS = 0.1


class QueueSelector:
    """A queue is *awake* from a wake-up until a claim finds it empty.

    Priority holds across queues: only those whose next message is in the lowest lane take turns.
    """

    def __init__(self, strategy: str) -> None:
        self._strategy = strategy
        self._rank: dict[str, int] = {}
        self._ranks = itertools.count()
        self._awake: dict[str, float] = {}
        """With the lane of each one's next message. After a wake-up it is a guess."""
        self._unseen: set[str] = set()
        self._throttled: set[str] = set()
        """The awake ones whose next message goes only to a consumer that can start it at once."""
        self._alarms: dict[str, float] = {}
        """When to ask a queue that is asleep, or is passed over for its priority."""
        self._contested_until: dict[str, float] = {}
        self._first_alarm = math.inf

    def add(self, queue: str) -> None:
        self._rank.setdefault(queue, next(self._ranks))
        self._unseen.add(queue)
        self.wake(queue)

    def remove(self, queue: str) -> None:
        for table in (self._rank, self._awake, self._alarms, self._contested_until):
            table.pop(queue, None)
        self._unseen.discard(queue)
        self._throttled.discard(queue)

    def wake(self, queue: str, *, has_control: bool = False) -> None:
        """The queue may have been empty, so other consumers may be idle."""
        self._contested_until[queue] = monotonic() + _CONTESTED_SECONDS
        lane = CONTROL_LANE if has_control else FIRST_LANE
        self._awake[queue] = min(lane, self._awake.get(queue, lane))
        self._alarms.pop(queue, None)

    def backlog_at(self) -> float:
        """From when an awake queue has had messages for so long that no consumer of it is idle."""
        return min([self._contested_until[queue] for queue in self._awake], default=math.inf)

    @property
    def ask_at(self) -> float:
        return 0 if self._awake else self._first_alarm

    @property
    def needs_idle(self) -> bool:
        """A throttled message is next. A consumer that went on prefetching would never get it."""
        if not self._throttled:
            return False
        return min(map(self._awake.__getitem__, self._throttled)) <= min(self._awake.values())

    def ring_alarms(self) -> None:
        if (now := monotonic()) >= self._first_alarm:
            for queue in [queue for queue, at in self._alarms.items() if at <= now]:
                self.wake(queue)
            self._first_alarm = min(self._alarms.values(), default=math.inf)

    def share_out(self, room: int) -> tuple[dict[str, int], float]:
        """How many to claim from each queue, and the last lane to take them from."""
        if self._unseen and len(self._rank) > 1:
            # Claiming nothing still tells which lane a queue's next message is in, if it has one.
            return dict.fromkeys(self._unseen, 0), LAST_LANE
        if len(self._awake) < 2:
            return dict.fromkeys(self._awake if room else (), room), LAST_LANE
        lowest, last_lane, *_ = sorted(self._awake.values())
        queues = [queue for queue, lane in self._awake.items() if lane == lowest]
        if self._strategy == "round_robin" or lowest == CONTROL_LANE:
            queues = queues[:room]
        else:
            order = self._rank.__getitem__ if self._strategy == "priority" else None
            queues = sorted(queues, key=order)[:1]
        shares = {q: (room + len(queues) - 1 - n) // len(queues) for n, q in enumerate(queues)}
        # Ordinary messages wait for their queue's turn.
        return shares, CONTROL_LANE if lowest == CONTROL_LANE else last_lane

    def record(self, claim: Claim) -> None:
        queue = claim.queue
        if queue not in self._rank:
            return
        # Out and in again, to the back of the line.
        self._awake.pop(queue, None)
        self._unseen.discard(queue)
        (self._throttled.add if claim.needs_idle else self._throttled.discard)(queue)
        if claim.following is not None:
            self._awake[queue] = claim.following
        if claim.following is None or claim.following > FIRST_LANE:
            due_in = _LONGEST_SILENCE if claim.due_in is None else claim.due_in
            self._alarms[queue] = monotonic() + min(due_in, _LONGEST_SILENCE)
            self._first_alarm = min(self._first_alarm, self._alarms[queue])
        else:
            self._alarms.pop(queue, None)
