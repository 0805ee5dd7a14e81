"""Bindings, which every process must see alike, and broadcasts.

Bindings are stored by exchange. To find a queue's, the set `v1:exchange::all` lists the exchanges
that have any, except for one that only binds the queue of its own name.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from celery_watermarks.store.broadcasts import publications
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.keys import escape, unescape
from celery_watermarks.store.redis.absences import MasterAway, without_waiting
from celery_watermarks.store.redis.server import command, evaluate
from celery_watermarks.store.registry import members
from celery_watermarks.store.scripts import script
from celery_watermarks.store.session import Session

_READ_AT_ONCE = 200
_MOST_REMEMBERED = 10_000


class Binding(NamedTuple):
    routing_key: str
    queue: str


class StoredExchange(NamedTuple):
    type: str
    """Empty if nobody has declared the exchange."""
    was_broadcast: bool
    bindings: list[Binding]


class Exchanges:
    def __init__(self, session: Session) -> None:
        self._server = session.server
        self._keys = session.keys
        # An escaped name has no colon, so this is no exchange's key.
        self._listing = self._keys.exchange("") + ":all"
        self._listed: set[str] = set()

    def bind(self, exchange: str, type: str, binding: Binding | None) -> None:
        key, field = self._keys.exchange(exchange), json.dumps(binding) if binding else ""
        self._server.run(evaluate(script("bind"), [key], type=type, binding=field))
        if binding and binding.queue != exchange:
            self._list(exchange)

    def unbind(self, exchange: str, binding: Binding) -> None:
        self._server.run(command("HDEL", self._keys.exchange(exchange), json.dumps(binding)))

    def bindings_to(self, queue: str, also_in: Iterable[str] = ()) -> list[tuple[str, Binding]]:
        """Each with its exchange. `also_in` names exchanges that may not be listed yet."""
        listed = map(unescape, members(self._server, self._listing))
        exchanges, found = sorted({queue, *also_in, *listed}), []
        for some in chunks(exchanges, _READ_AT_ONCE):
            replies = self._server.run_all([command("HKEYS", self._keys.exchange(e)) for e in some])
            for exchange, fields in zip(some, replies, strict=True):
                bindings = (Binding(*json.loads(field)) for field in fields if field != b"type")
                found += [(exchange, binding) for binding in bindings if binding.queue == queue]
        return found

    def unbind_queue(self, queue: str, also_in: Iterable[str] = ()) -> list[tuple[str, Binding]]:
        """Removes all of a queue's bindings, whoever made them, and returns them."""
        bindings = self.bindings_to(queue, also_in)
        own = json.dumps(Binding(queue, queue))
        self._server.run(evaluate(script("unbind_own"), [self._keys.exchange(queue)], binding=own))
        for exchange, binding in bindings:
            self.unbind(exchange, binding)
        return bindings

    def delete(self, exchange: str) -> None:
        # In this order, so that a binding that is made meanwhile is either deleted or listed.
        self._server.run(command("SREM", self._listing, escape(exchange)))
        self._server.run(command("DEL", self._keys.exchange(exchange)))
        self._listed.discard(exchange)

    def route(
        self, exchange: str, type: str = "", routing_key: str = "", envelope: bytes = b""
    ) -> StoredExchange:
        """Given an envelope, broadcast it too if this is a fanout with no durable queue bound."""
        # Only a fanout broadcasts, so other exchanges are spared the envelope.
        may_broadcast = envelope and type in ("", "fanout")
        pairs = publications(self._keys, exchange, routing_key, envelope) if may_broadcast else []
        call = evaluate(
            script("route"),
            [self._keys.exchange(exchange)],
            type=type,
            publications=[{"channel": channel, "data": data} for channel, data in pairs],
        )
        found, was_broadcast, fields = self._server.run(call)
        bindings = [Binding(*json.loads(field)) for field in fields]
        if exchange not in self._listed and any(one.queue != exchange for one in bindings):
            # An earlier release did not list the exchanges that it bound queues to.
            self._list(exchange)
        return StoredExchange(found.decode(), bool(was_broadcast), bindings)

    def broadcast(self, exchange: str, routing_key: str, envelope: bytes) -> None:
        for channel, data in publications(self._keys, exchange, routing_key, envelope):
            self._server.run_on_any(command("PUBLISH", channel, data))

    def _list(self, exchange: str) -> None:
        """If the set's master is away, the next send through the exchange tries again."""
        if len(self._listed) >= _MOST_REMEMBERED:
            self._listed.clear()
        with suppress(MasterAway), without_waiting():
            self._server.run(
                evaluate(script("list_exchange"), [self._listing], name=escape(exchange))
            )
            self._listed.add(exchange)
