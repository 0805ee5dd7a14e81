"""What really happened, written by the processes that it happened in.

The ledger lives in a Redis of its own and uses nothing of the transport, so it can judge it.
"""

import json
from dataclasses import asdict, dataclass
from typing import Literal

import redis

from devtools.servers import HOST

Kind = Literal["ready", "started", "hung", "completed", "opened", "closed"]


@dataclass(frozen=True)
class Entry:
    kind: Kind
    task: str = ""
    worker: str = ""
    depth: int = 0


class Ledger:
    def __init__(self, port: int) -> None:
        self._redis = redis.Redis(HOST, port)
        self._entries: list[Entry] = []

    def write(self, entry: Entry) -> None:
        self._redis.rpush("entries", json.dumps(asdict(entry)))

    def read(self, kind: Kind) -> list[Entry]:
        """Every entry of this kind so far, oldest first."""
        fresh = self._redis.lrange("entries", len(self._entries), -1)
        self._entries += [Entry(**json.loads(line)) for line in fresh]
        return [entry for entry in self._entries if entry.kind == kind]

    def make_next_order_hang(self) -> None:
        self._redis.set("hang", 1)

    def should_hang(self) -> bool:
        """True for exactly one caller after `make_next_order_hang`."""
        return self._redis.getdel("hang") is not None
