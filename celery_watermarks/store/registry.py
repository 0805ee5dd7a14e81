"""The list of durable queues, and how it stays short when queue names come and go.

A queue's keys and the registry are in different slots, so a queue goes in steps, any of which may
be the last. It is marked in the registry; its `meta` becomes its `remains`; their counters are
added to the tallies; they are deleted; and it leaves the registry if the mark is still there. A
queue without `meta` must be registered before it is used, and that removes the mark.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.keys import escape, unescape
from celery_watermarks.store.redis.server import Server, command, evaluate
from celery_watermarks.store.scripts import script
from celery_watermarks.store.session import Session, pairs
from celery_watermarks.store.tallies import Tally, tallies_in

MOST_NAMED = 100
"""How many queues have metrics of their own. No queue is retired until there are more."""
REVIEW_MS = 5 * 60 * 1000

_REVIEWED_AT_ONCE = 16
# After so many reviews that find nothing due, as when a worker declares thousands of queues, there
# is one review for each `_REVIEWED_AT_ONCE` new queues. That still keeps pace with them.
_MOST_IN_VAIN = 200
_CHANNELS_AT_ONCE = 1000


def members(server: Server, key: str) -> set[bytes]:
    """Those of a set, a page at a time."""
    found: set[bytes] = set()
    cursor = b"0"
    while True:
        cursor, page = server.run(command("SSCAN", key, cursor, "COUNT", 1000))
        found.update(page)
        if cursor == b"0":
            return found


class Registry:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._server = session.server
        self._keys = session.keys
        self._calls_in_vain = 0

    def queues(self) -> list[str]:
        return sorted(map(unescape, members(self._server, self._keys.registry)))

    def consumers(self, queues: Sequence[str]) -> dict[str, int]:
        """How many connections wait for each queue's messages."""
        counts = dict.fromkeys(queues, 0)
        names = list(counts)
        for some in chunks(names, _CHANNELS_AT_ONCE):
            ask = command("PUBSUB", "NUMSUB", *map(self._channel_of, some))
            # A subscriber stays where it is when a failover makes its node a replica.
            for reply in self._server.run_on_all(ask):
                for queue, subscribers in zip(some, reply[1::2], strict=True):
                    counts[queue] += subscribers
        return counts

    def retire_some(self) -> None:
        """Forget a few queues that nobody has a use for. Mailboxes expire by rules of their own."""
        self._calls_in_vain += 1
        if self._calls_in_vain > _MOST_IN_VAIN and self._calls_in_vain % _REVIEWED_AT_ONCE:
            return
        mark, due = self._mark()
        if not due:
            return
        self._calls_in_vain = 0
        counts = self.consumers([queue for queue in due if not queue.startswith(MAILBOX_PREFIX)])
        gone = self._forget([queue for queue, n in counts.items() if not n], mark, "if_idle")
        unbind = script("unbind_own")
        self._server.run_all(
            [evaluate(unbind, [self._keys.exchange(q)], binding=json.dumps([q, q])) for q in gone]
        )

    def forget(self, queue: str) -> None:
        """Unless it has messages or dead letters."""
        self._forget([queue], self._mark(queue)[0], "if_empty")

    def read_tallies(self) -> tuple[list[Tally], set[bytes]]:
        """Those of the queues that are gone, and the lives that were added to them lately."""
        keys = (self._keys.tallies, self._keys.tallied)
        fields, lives = self._server.run(evaluate(script("read_tallies", "no-writes"), keys))
        tallies = [Tally(b"", series, json.loads(sums)) for series, sums in pairs(fields).items()]
        return tallies, set(lives)

    def _channel_of(self, queue: str) -> bytes:
        is_mailbox = queue.startswith(MAILBOX_PREFIX)
        return self._keys.part(queue, "meta") if is_mailbox else self._keys.presence(queue)

    def _mark(self, *queues: str) -> tuple[bytes, list[str]]:
        call = evaluate(
            script("mark_for_review"),
            [self._keys.reviews],
            review_ms=REVIEW_MS,
            most=_REVIEWED_AT_ONCE,
            queues=list(map(escape, queues)),
        )
        mark, names = self._server.run(call)
        return mark, list(map(unescape, names))

    def _forget(self, queues: Sequence[str], mark: bytes, condition: str) -> list[str]:
        keys, run_all, call = self._keys, self._server.run_all, self._session.call
        replies = run_all([call("delete", queue, condition=condition) for queue in queues])
        remains = {
            q: pairs(fields) for q, (_, fields) in zip(queues, replies, strict=True) if fields
        }
        run_all(
            [
                evaluate(
                    script("add_tallies"), (keys.tallies, keys.tallied), **_counted(queue, meta)
                )
                for queue, meta in remains.items()
            ]
        )
        run_all(
            [call("delete_remains", q, life=meta.get(b"life", b"")) for q, meta in remains.items()]
        )
        deleted = [queue for queue, (is_gone, _) in zip(queues, replies, strict=True) if is_gone]
        shared = (keys.registry, keys.reviews)
        left = run_all(
            [
                evaluate(script("unregister"), (*shared, keys.named(q)), queue=escape(q), mark=mark)
                for q in deleted
            ]
        )
        return [queue for queue, has_left in zip(deleted, left, strict=True) if has_left]


def _counted(queue: str, meta: dict[bytes, bytes]) -> dict[str, Any]:
    """The arguments of `lua/add_tallies.lua`."""
    tallies = tallies_in(queue, meta)
    counted = [{"series": one.series, "counters": json.dumps(one.counters)} for one in tallies]
    return {"life": tallies[-1].life, "counted": counted}
