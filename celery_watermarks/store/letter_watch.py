"""Finds the queues that have dead letters, in a few commands however many queues there are.

A single Redis says in one EXISTS whether any has. On a Cluster a command reaches only one queue,
so the queues take turns. Either way, a queue that lately had letters is asked every time.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from time import monotonic

from celery_watermarks.errors import StoreError
from celery_watermarks.store import Store
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.redis.server import command

_WATCH_SECONDS = 30.0
_QUEUES_A_TURN = 3
_KEYS_A_COMMAND = 1_000
_TRUST_LIST_SECONDS = 10.0


class LetterWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._shards = store.shards
        self._takes_turns = self._shards.is_sharded
        self._has_asked_all = False
        self._watched_until: dict[str, float] = {}
        self._waiting_for_turn: list[str] = []
        self._listed: list[str] = []
        self._list_at = 0.0

    def holding(self) -> list[str]:
        """The queues that are found to have letters. The first call asks every queue."""
        now = monotonic()
        self._watched_until = {q: until for q, until in self._watched_until.items() if until > now}
        others = [queue for queue in self._queues() if queue not in self._watched_until]
        if self._has_asked_all:
            others = self._next_turn(others) if self._takes_turns else self._all_or_none(others)
        asked = self._shards.reachable([*self._watched_until, *others])
        calls = [command("ZRANGE", self._index(queue), -1, -1, "WITHSCORES") for queue in asked]
        replies = self._store.session.server.run_all(calls)
        self._has_asked_all = True
        top = {queue: float(last[1]) for queue, last in zip(asked, replies, strict=True) if last}
        self._watched_until.update(dict.fromkeys(top, now + _WATCH_SECONDS))
        # A letter with a negative score is archived, and stays only until its waiters are told.
        return [queue for queue, score in top.items() if score >= 0]

    def _index(self, queue: str) -> bytes:
        return self._store.keys.part(queue, "dead")

    def _queues(self) -> list[str]:
        # A list that fills more than a turn is read seldom, to leave the commands for the turns.
        is_long = self._takes_turns and len(self._listed) > _QUEUES_A_TURN
        if (not is_long or monotonic() >= self._list_at) and self._shards.has_catalog():
            self._listed = self._store.catalog.queues()
            self._list_at = monotonic() + _TRUST_LIST_SECONDS
        return self._listed

    def _all_or_none(self, queues: Sequence[str]) -> list[str]:
        """All of them, if any has letters."""
        keys = [self._index(queue) for queue in queues]
        calls = [command("EXISTS", *some) for some in chunks(keys, _KEYS_A_COMMAND)]
        try:
            return list(queues) if any(self._store.session.server.run_all(calls)) else []
        except StoreError:
            # A proxy in front of a Cluster refuses keys of several slots, in words of its own.
            self._takes_turns = True
            return self._next_turn(queues)

    def _next_turn(self, queues: Sequence[str]) -> list[str]:
        if not self._waiting_for_turn:
            # Shuffled, so that several relays find a letter sooner than one would.
            self._waiting_for_turn = random.sample(queues, len(queues))
        turn = self._waiting_for_turn[:_QUEUES_A_TURN]
        del self._waiting_for_turn[:_QUEUES_A_TURN]
        return turn
