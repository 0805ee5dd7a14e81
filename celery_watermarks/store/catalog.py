"""The limits that the fleet has agreed on, and the list of queues.

A publish may touch only its own queue's keys, so each queue holds a copy of its resolved limits.
Whoever changes the catalog spreads the change to every registered queue, and a new queue is
registered before it reads the catalog, so one of the two always sees the other.

The epoch is a random name for this copy of the catalog. Every publish and claim states the epoch
that its process knows, which is how a process learns that Redis has lost its limits.
"""

from __future__ import annotations

import json
import logging
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from celery_watermarks.errors import UnsupportedStore
from celery_watermarks.limits import Limits
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.flows import pause_gate
from celery_watermarks.store.keys import FORMAT, escape, unescape
from celery_watermarks.store.redis.server import Call, command, evaluate
from celery_watermarks.store.registry import MOST_NAMED, REVIEW_MS, Registry
from celery_watermarks.store.scripts import script
from celery_watermarks.store.session import Session, pairs
from celery_watermarks.store.snapshot import Snapshot
from celery_watermarks.store.tallies import may_be_named, own_series, series_of

__all__ = ["Catalog", "Change", "Snapshot"]

logger = logging.getLogger("celery_watermarks")

_QUEUES_PER_ROUND_TRIP = 200
_NO_EPOCH = b"unknown"


@dataclass(frozen=True)
class Change:
    """A starting process replaced a pattern's stored limits. `None` is none stored."""

    pattern: str
    old: Limits | None
    new: Limits | None
    host: str
    at: float


@dataclass
class _Writer:
    """Catalog entries that this process wrote at one moment, and restores if they are lost."""

    entries: dict[str, str]
    stamp: bytes = b""
    epoch: bytes = b""


def _limits_or_none(stored: str | bytes) -> Limits | None:
    return Limits.from_json(stored) if stored else None


class Catalog:
    def __init__(self, session: Session, patterns: Mapping[str, Limits | None]) -> None:
        self._session = session
        entries = {}
        for pattern, limits in patterns.items():
            entries[f"pattern:{escape(pattern)}"] = limits.to_json() if limits else ""
            if limits is None:
                entries[f"declared:{escape(pattern)}"] = ""
        self._configured = _Writer(entries)
        self._declared: dict[str, _Writer] = {}
        self.registry = Registry(session)
        self.epoch = _NO_EPOCH
        self._last_read: tuple[list[bytes], Snapshot | None] = ([], None)

    def register(self, queue: str, declared: Limits | None = None) -> None:
        """Make sure that a durable queue exists, and has the limits that are in force."""
        if declared is not None:
            entries = {f"declared:{escape(queue)}": declared.to_json()}
            if queue not in self._declared or self._declared[queue].entries != entries:
                self._declared[queue] = _Writer(entries)
        self.epoch = self._register(queue, self._configured, *self._declared.values()).epoch

    def started_at(self) -> float:
        """When this process first wrote its limits, by Redis's clock."""
        if not self._configured.stamp:
            self._sync(self._configured, "")
        return int(self._configured.stamp) / 1e6

    def borrow_epoch(self, queue: str, *, replace: bool = False) -> bool:
        """Lets a queue go by its own copy of its limits, while the catalog cannot be reached.

        Returns false if it has no copy, or has one from another catalog. With `replace`, the
        process goes over to that catalog's epoch instead.
        """
        meta = self._session.keys.part(queue, "meta")
        epoch = self._session.server.run(command("HGET", meta, "epoch"))
        if epoch and (replace or self.epoch == _NO_EPOCH):
            self.epoch = epoch
        return bool(epoch == self.epoch)

    def register_only(self, queue: str) -> None:
        """For an operator's process, whose settings may not be the fleet's: it writes none."""
        self._register(queue, _Writer({}))

    def remove(self, pattern: str) -> None:
        removal = _Writer({f"{kind}:{escape(pattern)}": "" for kind in ("pattern", "declared")})
        self._spread(self._sync(removal, "")[0])

    def override(self, pattern: str, changes: Mapping[str, Any] | None, seconds: float) -> Snapshot:
        """Replace a pattern's override, or with `None` remove it."""
        self._sync(_Writer({}), "")
        call = evaluate(
            script("override"),
            [self._session.keys.catalog, self._session.keys.overridden],
            field=f"override:{escape(pattern)}",
            changes=json.dumps(changes) if changes else "",
            lasts_ms=round(seconds * 1000),
        )
        self._session.server.run(call)
        snapshot = self._sync(_Writer({}), "")[0]
        self._spread(snapshot)
        return snapshot

    def pause_task(self, task: str, paused: bool) -> bool:
        """Pause or resume it in every queue. Returns whether that changed anything."""
        self._sync(_Writer({}), "")
        catalog, field = [self._session.keys.catalog], f"paused:{escape(task)}"
        call = evaluate(script("pause_task"), catalog, field=field, paused=paused)
        changed = self._session.server.run(call)
        self._spread(self._sync(_Writer({}), "")[0])
        return bool(changed)

    def read(self) -> Snapshot:
        key = self._session.keys.catalog
        fields, (seconds, microseconds) = self._session.server.run_all(
            [command("HGETALL", key), command("TIME")._replace(near=key.encode())]
        )
        self._check_format(pairs(fields).get(b"format"))
        return Snapshot.of(pairs(fields), int(seconds) + int(microseconds) / 1e6)

    def changes(self) -> list[Change]:
        """The last hundred, oldest first."""
        stored = self._session.server.run(command("LRANGE", self._session.keys.changes, 0, -1))
        changes = [
            Change(_name_in(field.encode()), _limits_or_none(old), _limits_or_none(new), host, at)
            for field, old, new, host, at in map(json.loads, stored)
        ]
        # Two releases may spell the same limits differently.
        return [change for change in changes if change.old != change.new]

    def queues(self) -> list[str]:
        return self.registry.queues()

    def check_format(self) -> None:
        found = self._session.server.run(command("HGET", self._session.keys.catalog, "format"))
        self._check_format(found)

    def _check_format(self, found: bytes | None) -> None:
        if found is not None and int(found) > FORMAT:
            raise UnsupportedStore(
                f"Redis at {self._session.server.endpoint.label} holds a store of format "
                f"{int(found)}, and this release reads format {FORMAT}. Upgrade celery-watermarks."
            )

    def _register(self, queue: str, first: _Writer, *others: _Writer) -> Snapshot:
        snapshot, is_named, is_crowding = self._sync(first, queue)
        for writer in others:
            if writer.epoch != snapshot.epoch:
                snapshot = self._sync(writer, queue)[0]
        series = series_of(queue, snapshot.patterns, is_named)
        self._session.run_all([self._applying(snapshot, queue, series, secrets.token_hex(6))])
        self._spread(snapshot)
        if is_crowding:
            self.registry.retire_some()
        return snapshot

    def _sync(self, writer: _Writer, queue: str) -> tuple[Snapshot, bool, bool]:
        """Also whether the queue has metrics of its own, and whether it is one more of too many."""
        keys = self._session.keys
        registry = (keys.registry, keys.reviews, keys.named(queue), keys.tallies)
        call = evaluate(
            script("sync_catalog"),
            (keys.catalog, keys.changes, *registry),
            format=FORMAT,
            new_epoch=secrets.token_hex(4),
            known_epoch=writer.epoch,
            stamp=writer.stamp,
            host=socket.gethostname().encode(errors="replace"),
            queue=escape(queue),
            may_be_named=may_be_named(queue),
            most_named=MOST_NAMED,
            review_ms=REVIEW_MS,
            entries=[{"field": field, "limits": text} for field, text in writer.entries.items()],
        )
        reply = self._session.server.run(call)
        if reply[0] == b"newer":
            self._check_format(reply[1])
        _, writer.stamp, changes, fields, now_ms, is_named, is_crowding = reply
        snapshot = self._snapshot_of(fields, now_ms / 1000)
        if writer is self._configured and writer.epoch not in (b"", snapshot.epoch):
            logger.error(
                "Redis at %s has lost its data, and with it the tasks that were waiting. It was "
                "flushed, has evicted keys, or has restarted without an append-only file. See "
                "`celery watermarks doctor`.",
                self._session.server.endpoint.label,
            )
        writer.epoch = snapshot.epoch
        for field, *sides in changes:
            old, new = map(_limits_or_none, sides)
            if old != new:
                logger.log(
                    logging.WARNING if old else logging.INFO,
                    "Limits for %r changed from (%s) to (%s).",
                    *(_name_in(field), old or "unset", new or "unset"),
                )
        return snapshot, bool(is_named), bool(is_crowding)

    def _snapshot_of(self, fields: list[bytes], now: float) -> Snapshot:
        """A worker registers its queues one by one, and reads the same catalog for each."""
        parsed_from, snapshot = self._last_read
        # An override ends with no change to the fields.
        if snapshot and fields == parsed_from and not snapshot.overrides:
            return replace(snapshot, now=now)
        snapshot = Snapshot.of(pairs(fields), now)
        self._last_read = fields, snapshot
        return snapshot

    def _spread(self, snapshot: Snapshot) -> None:
        if snapshot.spread >= snapshot.revision:
            return
        queues = self.queues()
        for some in chunks(queues, _QUEUES_PER_ROUND_TRIP):
            calls = [
                # A pattern of its exact name gives a queue its own metrics.
                self._applying(snapshot, q, own_series(q) if q in snapshot.patterns else "")
                for q in some
            ]
            self._session.run_all(calls)
        # If this process dies first, the next one to start finishes the job.
        catalog = [self._session.keys.catalog]
        done = evaluate(
            script("mark_spread"), catalog, epoch=snapshot.epoch, revision=snapshot.revision
        )
        self._session.server.run(done)

    def _applying(
        self, snapshot: Snapshot, queue: str, series: str, life: str = ""
    ) -> tuple[str, Call]:
        return queue, self._session.call(
            "apply_limits",
            queue,
            epoch=snapshot.epoch,
            revision=snapshot.revision,
            limits=snapshot.stored_for(queue),
            paused_tasks="".join(map(pause_gate, sorted(snapshot.paused_tasks))),
            series=series,
            life=life,
        )


def _name_in(field: bytes) -> str:
    return unescape(field.partition(b":")[2])
