"""What tasks really did. It lives in a Redis of its own, so it outlasts the broker's faults."""

import json
import os
import time
from typing import NamedTuple

import redis

from devtools.servers import HOST


class Entry(NamedTuple):
    name: object
    at: float
    pid: int
    worker: str | None


class Ledger:
    def __init__(self, port):
        self.redis = redis.Redis(HOST, port)

    def write(self, event, name=None, worker=None):
        """Returns how many times this event has now happened to this name."""
        entry = json.dumps([name, time.time(), os.getpid(), worker])
        with self.redis.pipeline() as both:
            return both.rpush(event, entry).hincrby(f"{event}:times", repr(name)).execute()[1]

    def entries(self, event, name=None):
        entries = [Entry(*json.loads(line)) for line in self.redis.lrange(event, 0, -1)]
        return [entry for entry in entries if name is None or entry.name == name]

    def names(self, event):
        return [entry.name for entry in self.entries(event)]

    def count(self, event):
        return self.redis.llen(event)

    def open_gate(self, gate="gate"):
        self.redis.set(f"open:{gate}", 1)

    def wait_at_gate(self, gate="gate"):
        while not self.redis.exists(f"open:{gate}"):
            time.sleep(0.02)
