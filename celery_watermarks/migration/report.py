"""What a migration has done, or with `dry_run` would do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class QueueReport:
    name: str
    moved: int = 0
    buried: int = 0
    left: int = 0
    """Still at the source: held by workers, or paused."""


@dataclass
class Report:
    listener: Callable[[Report], None] = lambda _: None
    """Is called after each batch."""
    queues: dict[str, QueueReport] = field(default_factory=dict)
    expected: int = 0
    """How many messages have been seen waiting, those that are done included."""
    notes: list[str] = field(default_factory=list)

    def of(self, queue: str) -> QueueReport:
        return self.queues.setdefault(queue, QueueReport(queue))

    def add(self, queue: str, moved: int, buried: int = 0) -> None:
        self.of(queue).moved += moved
        self.of(queue).buried += buried
        self.expected = max(self.expected, self.done)
        self.listener(self)

    @property
    def done(self) -> int:
        return sum(queue.moved + queue.buried for queue in self.queues.values())
