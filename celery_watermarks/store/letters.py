"""The dead letters that Redis holds."""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from celery_watermarks.records import Death, Letter
from celery_watermarks.store.keys import LANE, TICKS_PER_SECOND, escape, unescape
from celery_watermarks.store.server import command
from celery_watermarks.store.session import Session, pairs, split_message

_TOLD_AT_ONCE = 50
_TELLING_MS = 30_000


def _letter(queue: str, id: str, stored: bytes) -> Letter:
    line, _, message = stored.partition(b"\n")
    death = json.loads(line)
    task_id, envelope = split_message(message)
    return Letter(
        id=id,
        queue=queue,
        buried_at=death["buried_at"] / 1000,
        enqueued_at=death.get("enqueued_at") and death["enqueued_at"] / 1000,
        starts=death["starts"],
        task_id=task_id,
        envelope=envelope,
        **{name: death.get(name, "") for name in Death._fields},
    )


class Letters:
    def __init__(self, session: Session) -> None:
        self._session = session

    def of_queue(self, queue: str, since: float = 0) -> Iterator[Letter]:
        """Oldest first. It may begin a little before `since`."""
        index, letters = self._session.keys.of_queue(queue, ("dead", "letters"))
        first = min(max(int(since * TICKS_PER_SECOND) - TICKS_PER_SECOND, 0), LANE - 1)
        lanes = [self._session.walk(index, letters, at + first, at + LANE - 1) for at in (0, LANE)]
        for id, _, stored in heapq.merge(*lanes, key=lambda entry: entry[1] % LANE):
            yield _letter(queue, id, stored)

    def find(self, queue: str, ids: Sequence[str]) -> list[Letter]:
        """Not those that are archived, and stay only until their waiters are told."""
        index, letters = self._session.keys.of_queue(queue, ("dead", "letters"))
        calls = [command("ZMSCORE", index, *ids), command("HMGET", letters, *ids)]
        found = zip(ids, *self._session.server.run_all(calls), strict=True)
        return [_letter(queue, id, it) for id, place, it in found if it and float(place or 0) > 0]

    def counts(self, queues: Sequence[str]) -> dict[str, int]:
        calls = [
            command("ZCOUNT", self._session.keys.part(queue, "dead"), 0, "+inf") for queue in queues
        ]
        return dict(zip(queues, self._session.server.run_all(calls), strict=True))

    def pin(self, queue: str, targets: Mapping[str, str]) -> dict[str, str]:
        """See `lua/pin_letters.lua`. The letters that are gone are left out."""
        words = [word for id, target in targets.items() for word in (id, escape(target))]
        pinned = self._session.server.run(self._session.call("pin_letters", queue, *words))
        return {id: unescape(target) for id, target in zip(targets, pinned, strict=True) if target}

    def remove(
        self, queue: str, ids: Sequence[str], fate: Literal["replayed", "discarded", "archived"]
    ) -> list[str]:
        """Returns those that this call removed."""
        call = self._session.call("remove_letters", queue, fate, *ids)
        return [id.decode() for id in self._session.server.run(call)]

    def take_untold(self, queue: str) -> list[Letter]:
        """Borrow letters whose waiters must be told. Unless marked told, they come round again."""
        call = self._session.call("take_untold", queue, _TOLD_AT_ONCE, _TELLING_MS)
        taken = pairs(self._session.server.run(call))
        return [_letter(queue, id.decode(), stored) for id, stored in taken.items()]

    def mark_told(self, queue: str, ids: Sequence[str]) -> None:
        self._session.server.run(self._session.call("take_untold", queue, 0, 0, *ids))
