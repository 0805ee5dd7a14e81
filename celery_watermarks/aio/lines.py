"""Lines up the sends that wait for the same room, so that only one of them keeps asking Redis."""

from __future__ import annotations

import heapq
import itertools
import os
import threading
from collections.abc import Hashable, Sequence

from celery_watermarks.aio.jobs import Pause
from celery_watermarks.errors import QueueSaturated
from celery_watermarks.records import Outgoing
from celery_watermarks.transport import slots
from celery_watermarks.transport.link import Link

# These limits treat all tenants alike, unless one is over its share, which is another reason.
_FOR_ALL_TENANTS = ("hard", "hard_bytes", "ceiling", "ceiling_bytes", "memory", "dead")


class _Line:
    def __init__(self) -> None:
        self.members = 0
        self.leader: Place | None = None
        """The one that tries again after each pause."""
        self.followers: list[tuple[int, int, Place]] = []
        """A heap, with the first to have come at its top."""

    def wake(self, count: int) -> None:
        while count and self.followers:
            place = heapq.heappop(self.followers)[-1]
            if pause := place.following:
                place.following, count = None, count - 1
                pause.end()


_lines: dict[Hashable, _Line] = {}
_lock = threading.Lock()
_numbers = itertools.count()


def _start_empty() -> None:
    global _lock
    _lock = threading.Lock()
    _lines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_empty)


def line_for(link: Link, messages: Sequence[Outgoing], refusal: QueueSaturated) -> Hashable:
    """Equal for sends that would fit at about the same time, so that none holds up another."""
    first = messages[0]
    tenant = None if refusal.reason in _FOR_ALL_TENANTS else refusal.tenant
    size = sum(len(one.envelope) for one in messages) if refusal.reason.endswith("bytes") else 0
    # One that is blocked fits as soon as its own key is free.
    flow = repr(first.flow) if refusal.reason == "blocked" else None
    kind = (first.admission, first.lane, bool(first.due_ms), len(messages), size.bit_length())
    # Each worker slot needs a leader, whose tries also watch for a deadlock.
    return link, refusal.queue, refusal.reason, tenant, flow, kind, slots.held()


class Place:
    """One send's, from its first refusal."""

    def __init__(self) -> None:
        self._number = next(_numbers)
        self._key: Hashable = None
        self.following: Pause | None = None

    def join(self, key: Hashable) -> Pause | None:
        """None if this send leads the line. Otherwise a pause that ends when its turn comes."""
        if key != self._key:
            self.leave(found_room=False)
        with _lock:
            line = _lines.get(key) or _lines.setdefault(key, _Line())
            if self._key is None:
                self._key, line.members = key, line.members + 1
            line.leader = line.leader or self
            if line.leader is self:
                return None
            if len(line.followers) > 2 * line.members:
                line.followers = sorted(one for one in line.followers if one[-1].following)
            pause = self.following = Pause()
            heapq.heappush(line.followers, (self._number, next(_numbers), self))
            return pause

    def leave(self, *, found_room: bool) -> None:
        """Each that finds room wakes two, so the line drains quickly and few try in vain."""
        key, self._key = self._key, None
        if key is None:
            return
        with _lock:
            line, self.following = _lines[key], None
            line.members -= 1
            if line.leader is self:
                line.leader = None
            if not line.members:
                del _lines[key]
            elif found_room or not line.leader:
                line.wake(2 if found_room else 1)
