"""The keys of Kombu's stock Redis transport. All start with its `global_keyprefix`.

`<queue>`, `<queue><sep><step>`  lists, one for each priority step; workers read the right end
`_kombu.binding.<exchange>`      set: routing key, pattern and queue, joined by `sep`
`unacked`                        hash: delivery tag -> [message, exchange, routing key]
`unacked_index`                  sorted set: delivery tag -> when a worker took it

A migration keeps two more beside them:

`watermarks:migration`           hash: `source`, a random name for this broker, and for each queue
                                 with a batch, `batch:<queue>`, a random name for that
`watermarks:migration:<queue>`   list: the batch, from leaving its lists until it is safely stored
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from celery_watermarks import values
from celery_watermarks.store.keys import escape

BINDINGS = "_kombu.binding."
BATCH_FIELD = "batch:"
OPTIONS = ("global_keyprefix", "sep", "priority_steps", "unacked_key", "unacked_index_key")

_PRIORITIES = range(10)


@dataclass(frozen=True)
class StockKeys:
    """The fields are the stock transport's options."""

    global_keyprefix: str = ""
    sep: str = "\x06\x16"
    priority_steps: tuple[int, ...] = (0, 3, 6, 9)
    unacked_key: str = "unacked"
    unacked_index_key: str = "unacked_index"

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> StockKeys:
        given = {name: options[name] for name in OPTIONS if options.get(name) is not None}
        if given.get("sep") == "":
            values.refuse("sep", "", "at least one character")
        if "priority_steps" in given:
            given["priority_steps"] = _steps(given["priority_steps"])
        return cls(**given)

    def key(self, name: str) -> bytes:
        return (self.global_keyprefix + name).encode(errors="surrogateescape")

    def list_for(self, queue: str, priority: int) -> bytes:
        steps = self.priority_steps
        # Below the first step, Kombu takes the last.
        return self._list(queue, max((s for s in steps if s <= priority), default=steps[-1]))

    def lists(self, queue: str) -> list[bytes]:
        """Of every step that there can be, since a producer may have had other steps."""
        return [self._list(queue, step) for step in _PRIORITIES]

    def _list(self, queue: str, step: int) -> bytes:
        return self.key(f"{queue}{self.sep}{step}" if step else queue)

    @property
    def journal(self) -> bytes:
        return self.key("watermarks:migration")

    def batch(self, queue: str) -> bytes:
        return self.key(f"watermarks:migration:{escape(queue)}")


def _steps(given: Any) -> tuple[int, ...]:
    try:
        steps = sorted(map(int, given.split(",") if isinstance(given, str) else given))
    except (TypeError, ValueError):
        steps = []
    if not steps:
        values.refuse("priority_steps", given, "some whole numbers, such as 0,3,6,9")
    return tuple(steps)
