"""Reads and manages whole queues."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

from celery_watermarks.facts import QueueStatus
from celery_watermarks.limits import Limits
from celery_watermarks.records import Scheduled
from celery_watermarks.store import revocations
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.facts import details
from celery_watermarks.store.memory import memory_at
from celery_watermarks.store.peeking import by_time
from celery_watermarks.store.redis.server import command, evaluate
from celery_watermarks.store.scripts import script
from celery_watermarks.store.session import Session, split_message
from celery_watermarks.store.statuses import Description
from celery_watermarks.store.tallies import Tally

_PURGED_AT_ONCE = 500
_DESCRIBED_AT_ONCE = 200
_MOST_TENANTS_NAMED = 10


class Survey(NamedTuple):
    status: QueueStatus
    tallies: list[Tally]
    """The last is that of the queue's present series."""


class Queues:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session = session
        self._catalog = catalog

    def declare_transient(self, queue: str, seconds: float) -> int:
        call = self._session.call("declare_transient", queue, transient_ms=int(seconds * 1000))
        return int(self._session.server.run(call))

    def waiting(self, queue: str) -> int | None:
        """How many messages are not leased, or None if there is no such queue."""
        parts = ("meta", "messages", "leased", "flow_leased")
        meta, messages, *leased = self._session.keys.of_queue(queue, parts)
        asks = [command("EXISTS", meta), command("HLEN", messages)]
        exists, held, *out = self._session.server.run_all(
            asks + [command("ZCARD", k) for k in leased]
        )
        return max(int(held - sum(out)), 0) if exists else None

    def purge(self, queue: str) -> int:
        """It frees their idempotency keys, or a resend would be taken for a task that is gone."""
        session = self._session
        own = session.keys.of_queue(queue, ("key_tasks", "key_expiry"))
        shared = tuple(key.encode() for key in session.keys.idempotency)
        table = own if session.server.endpoint.is_sharded else shared
        has_keys = session.server.run(command("EXISTS", table[0]))
        total, task_ids, purged = 0, set[bytes](), _PURGED_AT_ONCE
        while purged == _PURGED_AT_ONCE:
            call = session.call("purge", queue, most=_PURGED_AT_ONCE, wants_task_ids=has_keys)
            _, _, purged, some = session.run_all([(queue, call)])[0]
            total += purged
            task_ids.update(some)
        if task_ids:
            self._free_keys(table, task_ids)
        return total

    def _free_keys(self, table: tuple[bytes, ...], task_ids: set[bytes]) -> None:
        """A message does not know its key, which would cost every keyed one memory."""
        first_tasks, expiries = table
        used = self._session.walk(expiries, first_tasks)
        theirs = (
            {"key": key, "task_id": task_id} for key, _, task_id in used if task_id in task_ids
        )
        while some := list(islice(theirs, _PURGED_AT_ONCE)):
            self._session.server.run(evaluate(script("free_keys"), table, used=some))

    def delete(self, queue: str) -> int:
        """Purge a queue, and forget it unless it has leased messages or dead letters."""
        purged = self.purge(queue)
        self._catalog.registry.forget(queue)
        # Whoever was registering it at that moment has brought it back, unlisted.
        meta = self._session.keys.part(queue, "meta")
        if self._session.server.run(command("HEXISTS", meta, "epoch")):
            self._catalog.register_only(queue)
        return purged

    def set_paused(self, queue: str, paused: bool) -> bool:
        """Returns whether that changed anything."""
        call = self._session.call("pause", queue, paused=paused)
        while (outcome := self._session.server.run(call)) == b"stale":
            self._catalog.register_only(queue)
        return bool(outcome == b"changed")

    def revoke(self, task_ids: Sequence[str]) -> None:
        revocations.record(self._session, task_ids)

    def describe(self, queues: Sequence[str], if_new: Callable[[str], Limits]) -> list[QueueStatus]:
        """In one round trip as a rule, so without consumers and producers.

        `if_new(name)` gives the configured limits of a queue that Redis does not have yet.
        """
        stored_if_new = self._with_overrides(if_new)
        return [one.status(stored_if_new, self._maxmemory) for one in self._descriptions(queues)]

    def survey(self, queues: Sequence[str], if_new: Callable[[str], Limits]) -> Iterator[Survey]:
        """All that Redis knows of each queue, but for what `with_details` adds."""
        stored_if_new = self._with_overrides(if_new)
        consumers = self._catalog.registry.consumers(queues)
        for queue, one in zip(queues, self._descriptions(queues), strict=True):
            count = consumers[queue] or int(one.has_dispatcher())
            status = one.status(stored_if_new, self._maxmemory)
            yield Survey(replace(status, consumers=count, producers=one.producers()), one.tallies())

    def with_details(self, statuses: Sequence[QueueStatus]) -> list[QueueStatus]:
        """Adds their tasks and the ages of their leases."""
        return details.with_leases(self._session, details.with_tasks(self._session, statuses))

    def scheduled(self, queue: str) -> Iterator[Scheduled]:
        """Soonest first."""
        for id, due_ms, stored in by_time(self._session, queue, "scheduled"):
            yield Scheduled(id, queue, due_ms / 1000, *split_message(stored))

    def _maxmemory(self, queue: str) -> int:
        return memory_at(self._session, queue).maxmemory

    def _descriptions(self, queues: Sequence[str]) -> Iterator[Description]:
        for some in chunks(queues, _DESCRIBED_AT_ONCE):
            calls = [
                self._session.call("describe", queue, "no-writes", most_tenants=_MOST_TENANTS_NAMED)
                for queue in some
            ]
            yield from map(Description, some, self._session.server.run_all(calls))

    def _with_overrides(self, if_new: Callable[[str], Limits]) -> Callable[[str], str]:
        read_catalog = cache(self._catalog.read)
        return lambda queue: read_catalog().stored_for(queue, if_new(queue))
