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

    def ration_starts(self) -> None:
        """From now on an order starts only for a permit, so workers cannot outrun the sender."""
        self._redis.set("rationed", 1)

    def permit_a_start(self) -> None:
        self._redis.rpush("permits", 1)

    def stop_rationing(self) -> None:
        self._redis.delete("rationed")

    def wait_for_permit(self) -> None:
        while self._redis.exists("rationed") and not self._redis.blpop(["permits"], 0.05):
            pass

    def make_next_order_hang(self) -> None:
        self._redis.set("hang", 1)

    def should_hang(self) -> bool:
        """True for exactly one caller after `make_next_order_hang`."""
        return self._redis.getdel("hang") is not None
