"""The limits that the fleet has agreed on, and the list of queues.

A publish may touch only its own queue's keys, so each queue holds a copy of its resolved limits.
Whoever changes the catalog spreads the change to every registered queue, and a new queue is
registered before it reads the catalog, so one of the two always sees the other.

The epoch is a random name for this copy of the catalog. Every publish and claim states the epoch
that its process knows, which is how a process learns that Redis has lost its limits.
"""

from __future__ import annotations

import logging
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from celery_watermarks.errors import UnsupportedStore
from celery_watermarks.limits import Limits, resolve
from celery_watermarks.store.keys import FORMAT, escape, unescape
from celery_watermarks.store.scripts import script
from celery_watermarks.store.server import command, evaluate
from celery_watermarks.store.session import Session, pairs

logger = logging.getLogger("celery_watermarks")

_QUEUES_PER_ROUND_TRIP = 200


@dataclass(frozen=True)
class Snapshot:
    epoch: bytes
    revision: int
    spread: int
    patterns: dict[str, Limits]
    declared: dict[str, Limits]

    def limits_of(self, queue: str) -> Limits:
        return resolve(queue, self.patterns, self.declared.get(queue))


@dataclass
class _Writer:
    """Catalog entries that this process wrote at one moment, and restores if they are lost."""

    entries: dict[str, str]
    stamp: bytes = b""
    epoch: bytes = b""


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
        self.epoch = b"unknown"

    def register(self, queue: str, declared: Limits | None = None) -> None:
        """Make sure that a durable queue exists, and has the limits that are in force."""
        if declared is not None:
            entries = {f"declared:{escape(queue)}": declared.to_json()}
            if queue not in self._declared or self._declared[queue].entries != entries:
                self._declared[queue] = _Writer(entries)
        snapshot = self._sync(self._configured, queue)
        for writer in list(self._declared.values()):
            if writer.epoch != snapshot.epoch:
                snapshot = self._sync(writer, queue)
        if snapshot.spread < snapshot.revision:
            self._spread(snapshot)
        else:
            self._apply(snapshot, [queue])
        self.epoch = snapshot.epoch

    def unregister(self, queue: str) -> None:
        self._session.server.run(command("SREM", self._session.keys.registry, escape(queue)))

    def read(self) -> Snapshot:
        fields = self._session.server.run(command("HGETALL", self._session.keys.catalog))
        return self._snapshot(pairs(fields))

    def queues(self) -> list[str]:
        names: set[bytes] = set()
        cursor = b"0"
        while True:
            scan = command("SSCAN", self._session.keys.registry, cursor, "COUNT", 1000)
            cursor, page = self._session.server.run(scan)
            names.update(page)
            if cursor == b"0":
                return sorted(map(unescape, names))

    def check_format(self) -> None:
        found = self._session.server.run(command("HGET", self._session.keys.catalog, "format"))
        self._check_format(found)

    def _check_format(self, found: bytes | None) -> None:
        if found is not None and int(found) > FORMAT:
            raise UnsupportedStore(
                f"Redis at {self._session.server.endpoint.label} holds a store of format "
                f"{int(found)}, and this release reads format {FORMAT}. Upgrade celery-watermarks."
            )

    def _sync(self, writer: _Writer, queue: str) -> Snapshot:
        keys = self._session.keys
        entries = [word for entry in writer.entries.items() for word in entry]
        arguments = (FORMAT, secrets.token_hex(4), writer.epoch, writer.stamp, escape(queue))
        reply = self._session.server.run(
            evaluate(script("sync_catalog"), (keys.catalog, keys.registry), *arguments, *entries)
        )
        if reply[0] == b"newer":
            self._check_format(reply[1])
        _, writer.stamp, changes, fields = reply
        snapshot = self._snapshot(pairs(fields))
        writer.epoch = snapshot.epoch
        for field, old, new in changes:
            before, after = (Limits.from_json(side) if side else "unset" for side in (old, new))
            logger.log(
                logging.WARNING if old else logging.INFO,
                "Limits for %r changed from (%s) to (%s).",
                unescape(field.partition(b":")[2]),
                before,
                after,
            )
        return snapshot

    def _snapshot(self, fields: dict[bytes, bytes]) -> Snapshot:
        self._check_format(fields.get(b"format"))
        entries: dict[bytes, dict[str, Limits]] = {b"pattern": {}, b"declared": {}}
        for field, value in fields.items():
            kind, _, name = field.partition(b":")
            if kind in entries and (limits := value.partition(b" ")[2]):
                entries[kind][unescape(name)] = Limits.from_json(limits)
        return Snapshot(
            epoch=fields.get(b"epoch", b""),
            revision=int(fields.get(b"revision", 0)),
            spread=int(fields.get(b"spread", 0)),
            patterns=entries[b"pattern"],
            declared=entries[b"declared"],
        )

    def _spread(self, snapshot: Snapshot) -> None:
        queues = self.queues()
        for start in range(0, len(queues), _QUEUES_PER_ROUND_TRIP):
            self._apply(snapshot, queues[start : start + _QUEUES_PER_ROUND_TRIP])
        # If this process dies first, the next one to start finishes the job.
        catalog = [self._session.keys.catalog]
        done = evaluate(script("mark_spread"), catalog, snapshot.epoch, snapshot.revision)
        self._session.server.run(done)

    def _apply(self, snapshot: Snapshot, queues: list[str]) -> None:
        session, version = self._session, (snapshot.epoch, snapshot.revision)
        calls = [
            (name, session.call("apply_limits", name, *version, snapshot.limits_of(name).to_json()))
            for name in queues
        ]
        session.run_all(calls)
