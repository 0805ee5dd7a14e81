"""Redis's memory: its limit, what Redis does there, and what holds it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from celery_watermarks.errors import StoreError
from celery_watermarks.facts import MemoryUse
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.health import Master, fields_of, masters
from celery_watermarks.store.redis.server import command
from celery_watermarks.store.session import Session

FRESH_SECONDS = 2.0
_ASKED_AT_ONCE = 200

# What Redis spends on an entry beside its own bytes, measured on Redis 8.
_MESSAGE_BYTES = 200
_ENTRY_BYTES = 250
_KEY_BYTES = 240
_ID_BYTES = 105


class Memory(NamedTuple):
    """Of one master. A user who may not ask INFO gets the defaults."""

    maxmemory: int = 0
    policy: str = ""

    @classmethod
    def of(cls, info: Mapping[str, str]) -> Memory:
        return cls(int(info.get("maxmemory", 0)), info.get("maxmemory_policy", ""))

    @property
    def evicts_queues(self) -> bool:
        return bool(self.maxmemory) and self.policy.startswith("allkeys")

    @property
    def eviction_problem(self) -> str:
        return (
            f"Redis has maxmemory and maxmemory-policy {self.policy}, so when it is full it "
            "deletes whole queues. Set maxmemory-policy to noeviction, and keep caches on another "
            "Redis. If tasks may be lost, set the transport option allow_eviction to True."
        )


def memory_at(session: Session, queue: str, seconds: float = FRESH_SECONDS) -> Memory:
    """Of the master that holds this queue, as it was within so many seconds."""

    def read() -> Memory:
        call = command("INFO", "memory")._replace(near=session.keys.part(queue, "meta"))
        try:
            return Memory.of(fields_of(session.server.run(call)))
        except StoreError:
            return Memory()

    key = ("memory", queue) if session.server.endpoint.is_sharded else "memory"
    return session.recently(key, seconds, read)


def memory_use(session: Session, queues: Sequence[str]) -> list[MemoryUse]:
    """One for each master. `queues` are all that there are."""
    return [_use_of(session, master) for master in masters(session, queues)]


def _use_of(session: Session, master: Master) -> MemoryUse:
    held: Counter[str] = Counter()
    for some in chunks(master.queues, _ASKED_AT_ONCE):
        held.update(_held_by(session, some))
    if not session.server.endpoint.is_sharded:
        keys = (session.keys.idempotency[1], session.keys.revoked)
        idempotency_keys, revoked = session.server.run_all([command("ZCARD", key) for key in keys])
        held.update(idempotency_keys=idempotency_keys * _KEY_BYTES, ids=revoked * _ID_BYTES)
    used = int(master.info.get("used_memory", 0))
    return MemoryUse(
        address=master.address,
        used=used,
        maxmemory=int(master.info.get("maxmemory", 0)),
        messages=held["messages"],
        dead_letters=held["dead_letters"],
        idempotency_keys=held["idempotency_keys"],
        remembered_ids=held["ids"],
        other=max(used - int(master.info.get("used_memory_startup", 0)) - held.total(), 0),
    )


def _held_by(session: Session, queues: Sequence[str]) -> Counter[str]:
    held: Counter[str] = Counter()
    calls = [session.call("measure", queue, flags="no-writes") for queue in queues]
    for messages, size, letters, dead_bytes, keys, ids, controlled in session.server.run_all(calls):
        held.update(
            messages=size + messages * _MESSAGE_BYTES + controlled * _ENTRY_BYTES,
            dead_letters=dead_bytes + letters * _MESSAGE_BYTES,
            idempotency_keys=keys * _KEY_BYTES,
            ids=ids * _ID_BYTES,
        )
    return held
