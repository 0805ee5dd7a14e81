"""The messages that stock workers have taken and not acknowledged, held ETA tasks among them."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.redis.server import command, evaluate
from celery_watermarks.store.stock.broker import Stock, StockBinding, stock_script

_PAGE = 100
_MOST_SAMPLED = 1_000


class Unacked(NamedTuple):
    tag: bytes
    entry: bytes
    """As a list holds it. For one that has no queue, as the hash holds it."""
    priority: int
    queues: list[str]
    """Stock does not record the queue, so these are all to which Kombu would restore it."""


def priority_of(properties: Any) -> int:
    try:
        return min(max(int(properties["priority"]), 0), 9)
    except (KeyError, OverflowError, TypeError, ValueError):
        return 0


def _matches(binding: StockBinding, routing_key: str) -> bool:
    if binding.pattern:
        return bool(re.match(binding.pattern, routing_key))
    return binding.routing_key == routing_key


class UnackedMessages:
    """Reads each exchange's bindings once, so make a new one for each pass."""

    def __init__(self, stock: Stock) -> None:
        self._stock = stock
        self._hash = stock.keys.key(stock.keys.unacked_key)
        self._index = stock.keys.key(stock.keys.unacked_index_key)
        self._bindings = cache(stock.bindings)

    def sample(self) -> Counter[str]:
        """How many each queue has among the first thousand."""
        tags = self._stock.server.run(command("ZRANGE", self._index, 0, _MOST_SAMPLED - 1))
        return Counter(queue for page in self._read(tags) for one in page for queue in one.queues)

    def newest_first(self) -> Iterator[list[Unacked]]:
        """In pages. Restored in this order, the oldest ends up at the head of its list."""
        indexed = list(self._stock.scan(("ZSCAN", self._index)))
        taken_at = dict(zip(indexed[::2], map(float, indexed[1::2]), strict=True))
        # The hash has the last word: its index may have been lost.
        tags = set(islice(self._stock.scan(("HSCAN", self._hash)), 0, None, 2))
        return self._read(sorted(tags, key=lambda tag: taken_at.get(tag, 0), reverse=True))

    def restore(self, messages: Iterable[Unacked]) -> None:
        calls = []
        for tag, entry, priority, queues in messages:
            lists = [self._stock.keys.list_for(queue, priority) for queue in queues]
            keys = [self._hash, self._index, *lists]
            calls.append(evaluate(stock_script("stock/restore"), keys, tag=tag, entry=entry))
        self._stock.server.run_all(calls)

    def _read(self, tags: Sequence[bytes]) -> Iterator[list[Unacked]]:
        for page in chunks(tags, _PAGE):
            found = self._stock.server.run(command("HMGET", self._hash, *page))
            held = zip(page, found, strict=True)
            yield [self._unacked(tag, value) for tag, value in held if value is not None]

    def _unacked(self, tag: bytes, value: bytes) -> Unacked:
        try:
            message, exchange, routing_key = json.loads(value)
            priority = priority_of(message["properties"])
        except (KeyError, RecursionError, TypeError, ValueError):
            return Unacked(tag, value, 0, [])
        queues = self._queues(str(exchange or ""), str(routing_key or ""))
        return Unacked(tag, json.dumps(message).encode() if queues else value, priority, queues)

    def _queues(self, exchange: str, routing_key: str) -> list[str]:
        if not exchange:
            return [routing_key] if routing_key else []
        return sorted({b.queue for b in self._bindings(exchange) if _matches(b, routing_key)})
