"""What the checks report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Level = Literal["error", "warning", "note"]

CHECKS = {
    "eviction": "Redis evicts nothing.",
    "persistence": "Redis writes an append-only file.",
    "memory": "The marks fit in Redis's memory.",
    "dead_letters": "No queue's dead letters are past their marks.",
    "acks": "Tasks are acknowledged after they have run.",
    "consumers": "Every queue in use has a consumer.",
    "leases": "No lease is far older than its task's usual run.",
    "tasks": "No task is paused, and no queue's tasks keep failing.",
    "stock_keys": "No messages wait in the stock transport's keys.",
    "bindings": "No queue that nothing consumes is bound to an exchange.",
    "neighbours": "No other package takes the broker's URL for its own.",
    "limits": "Producers agree on the limits.",
}
"""What each check has shown if it finds nothing."""


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    problem: str
    remedy: str
