"""Reads the dead letters that Redis holds."""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterator, Sequence

from celery_watermarks.records import Letter
from celery_watermarks.store.session import Session, pairs, split_message

_LANE = 2**49  # as in lua/include/queue.lua
_TOLD_AT_ONCE = 50
_TELLING_MS = 30_000


def _letter(queue: str, id: str, stored: bytes) -> Letter:
    line, _, message = stored.partition(b"\n")
    death = json.loads(line)
    buried_at, starts = death["buried_at"] / 1000, death["starts"]
    return Letter(
        id, queue, death["reason"], death["detail"], buried_at, starts, *split_message(message)
    )


class Letters:
    def __init__(self, session: Session) -> None:
        self._session = session

    def of_queue(self, queue: str) -> Iterator[Letter]:
        """Oldest first."""
        index, letters = self._session.keys.of_queue(queue, ("dead", "letters"))
        lanes = [self._session.walk(index, letters, low, low + _LANE - 1) for low in (0, _LANE)]
        for id, _, stored in heapq.merge(*lanes, key=lambda entry: entry[1] % _LANE):
            yield _letter(queue, id, stored)

    def take_untold(self, queue: str) -> list[Letter]:
        """Borrow letters whose waiters must be told. Unless marked told, they come round again."""
        call = self._session.call("take_untold", queue, _TOLD_AT_ONCE, _TELLING_MS)
        taken = pairs(self._session.server.run(call))
        return [_letter(queue, id.decode(), stored) for id, stored in taken.items()]

    def mark_told(self, queue: str, ids: Sequence[str]) -> None:
        self._session.server.run(self._session.call("take_untold", queue, 0, 0, *ids))
