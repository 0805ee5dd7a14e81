"""The store's own side of a migration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from celery_watermarks.records import Death, Outgoing
from celery_watermarks.store import Store, flows
from celery_watermarks.store.scripts import Flags
from celery_watermarks.store.session import join_message
from celery_watermarks.store.stock.broker import Shipment


class Arrival(NamedTuple):
    message: Outgoing
    death: Death | None = None


class Adoption:
    """Stores one source's batches for one queue. See `lua/stock/adopt.lua`."""

    def __init__(self, store: Store, queue: str, *, frees_memory: bool) -> None:
        """`frees_memory` if the source is in the same Redis, since stock's entries are larger."""
        self._store = store
        self._queue = queue
        self._flags: Flags = "allow-oom" if frees_memory else ""
        self._last = ""

    def adopt(
        self, batch: Shipment, arrivals: Sequence[Arrival]
    ) -> Literal["stored", "repeat", "behind"]:
        """The batch must have been read since the last call. After `behind`, read it again."""
        messages = [_row(*arrival) for arrival in arrivals]
        session, catalog, queue = self._store.session, self._store.catalog, self._queue
        while True:
            call = session.call(
                "stock/adopt",
                queue,
                self._flags,
                epoch=catalog.epoch,
                source=batch.source,
                last_batch=self._last,
                batch=batch.name,
                messages=messages,
                flows=flows.rows(arrival.message for arrival in arrivals),
            )
            reply = session.run_confirmed(queue, call)
            if reply[0] == b"behind":
                self._last = reply[2].decode()
                return "behind"
            if reply[0] == b"stored":
                self._last = batch.name
                return "stored" if reply[2] else "repeat"
            catalog.register(queue)


def _row(message: Outgoing, death: Death | None) -> dict[str, Any]:
    return {
        "id": message.id,
        "lane": message.lane,
        "due": message.due_ms,
        "expires": message.expires_ms,
        "stored": join_message(message.task_id, message.envelope),
        "reason": death.reason if death else "",
        "detail": death.shortened().detail if death else "",
    }


def unschedule(store: Store, queue: str, ids: Sequence[str]) -> None:
    store.session.run_all([(queue, store.session.call("stock/unschedule", queue, ids=ids))])
