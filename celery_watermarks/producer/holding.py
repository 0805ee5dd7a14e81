"""Keeps what an async call has built, for `aio/` to store without holding a thread."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from celery_watermarks.records import Outgoing
from celery_watermarks.transport.batch import Batch
from celery_watermarks.transport.link import Link
from celery_watermarks.transport.waiting import store_patiently


@dataclass
class SingleSend(Batch):
    """One task, which is judged as if it had not been in a batch."""

    def add(self, link: Link, messages: list[Outgoing]) -> None:
        if not self.messages:
            self.messages[link] = messages
            return

        def store_sent_event() -> None:
            store_patiently(link, messages, 0)

        self.when_committed(store_sent_event)


@dataclass(slots=True)
class Held:
    """A batch that is built and not stored. All but `batch` is for a single call of `send_task`."""

    batch: Batch
    result: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The task's `task`, `id` and so on."""


@dataclass(slots=True)
class Hold:
    """Collects one async call's batches, in the order in which they must be stored."""

    takes_all: bool
    """If not, a single task is stored at once, unless it would wait or spill."""
    held: list[Held] = field(default_factory=list)

    def takes(self, on_saturated: object) -> bool:
        return self.takes_all or on_saturated == "wait" or bool(self.held)
