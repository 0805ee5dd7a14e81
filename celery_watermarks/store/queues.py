"""Reads and manages whole queues."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from celery_watermarks.limits import Limits
from celery_watermarks.records import QueueStatus, Scheduled, State
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.server import command
from celery_watermarks.store.session import Session, pairs, split_message

_PURGED_AT_ONCE = 1000
_REVOKED_AT_ONCE = 500


def _state(limits: Limits, depth: int, held: int, size: int, episode: bool) -> State:
    full = limits.hard is not None and depth >= limits.hard
    # Bytes stop short of their mark, so they are full once a message of average size won't fit.
    if full or (limits.hard_bytes and held and size + size / held > limits.hard_bytes):
        return "saturated"
    mark = limits.soft or limits.hard
    above_half = (mark and depth > mark / 2) or (limits.hard_bytes and size > limits.hard_bytes / 2)
    return "soft" if (mark and depth >= mark) or (episode and above_half) else "ok"


class Queues:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session = session
        self._catalog = catalog

    def declare_transient(self, queue: str, seconds: float) -> int:
        call = self._session.call("declare_transient", queue, int(seconds * 1000))
        return int(self._session.server.run(call))

    def waiting(self, queue: str) -> int | None:
        """How many messages are ready or scheduled, or None if there is no such queue."""
        meta, messages, leased = self._session.keys.of_queue(queue, ("meta", "messages", "leased"))
        exists, held, out = self._session.server.run_all(
            [command("EXISTS", meta), command("HLEN", messages), command("ZCARD", leased)]
        )
        return max(int(held - out), 0) if exists else None

    def purge(self, queue: str) -> int:
        total = 0
        while True:
            call = self._session.call("purge", queue, _PURGED_AT_ONCE)
            purged = self._session.run_all([(queue, call)])[0][2]
            total += int(purged)
            if purged < _PURGED_AT_ONCE:
                return total

    def delete(self, queue: str) -> int:
        """Purge a queue, and forget it unless it has leased messages or dead letters."""
        purged = self.purge(queue)
        # In this order, a queue that is used again meanwhile ends up registered.
        self._catalog.unregister(queue)
        if not self._session.server.run(self._session.call("delete", queue)):
            meta = self._session.keys.part(queue, "meta")
            if self._session.server.run(command("HEXISTS", meta, "epoch")):
                self._catalog.register(queue)
        return purged

    def revoke(self, task_ids: Sequence[str]) -> None:
        queues = self._catalog.queues()
        for start in range(0, len(task_ids), _REVOKED_AT_ONCE):
            some = task_ids[start : start + _REVOKED_AT_ONCE]
            self._session.run_all([(q, self._session.call("revoke", q, *some)) for q in queues])

    def describe(self, queues: Sequence[str], if_new: Callable[[str], Limits]) -> list[QueueStatus]:
        """`if_new(name)` gives the limits of a queue that Redis does not have yet."""
        calls = [self._session.call("describe", queue, flags="no-writes") for queue in queues]
        statuses = []
        for queue, reply in zip(queues, self._session.server.run_all(calls), strict=True):
            depth, ready, leased, scheduled, dead, age_ms, rate, fields = reply
            meta = pairs(fields)
            limits = Limits.from_json(meta[b"limits"]) if b"limits" in meta else if_new(queue)
            size, held = int(meta.get(b"bytes", 0)), ready + leased + scheduled
            counters = {
                field.removeprefix(b"count:").decode(): int(value)
                for field, value in sorted(meta.items())
                if field.startswith(b"count:")
            }
            statuses.append(
                QueueStatus(
                    name=queue,
                    state=_state(limits, depth, held, size, meta.get(b"episode") == b"1"),
                    depth=depth,
                    ready=ready,
                    leased=leased,
                    scheduled=scheduled,
                    bytes=size,
                    dead=dead,
                    oldest_age=age_ms / 1000,
                    soft=limits.soft,
                    hard=limits.hard,
                    hard_bytes=limits.hard_bytes,
                    ceiling=limits.ceiling,
                    overflow=limits.overflow,
                    enforce=limits.enforce,
                    drain_rate=round(float(rate), 2),
                    counters=counters,
                )
            )
        return statuses

    def scheduled(self, queue: str) -> Iterator[Scheduled]:
        """Soonest first."""
        index, messages = self._session.keys.of_queue(queue, ("scheduled", "messages"))
        for id, due_ms, stored in self._session.walk(index, messages):
            yield Scheduled(id, queue, due_ms / 1000, *split_message(stored))
