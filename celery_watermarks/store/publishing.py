"""Stores messages, or raises the refusal."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from celery_watermarks.errors import QueueSaturated
from celery_watermarks.records import Outgoing
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.scripts import script
from celery_watermarks.store.server import OutOfMemory, command, evaluate
from celery_watermarks.store.session import Session, join_message

# The most that one script stores, so that none holds Redis up for long.
PART_MESSAGES = 2_000
PART_BYTES = 16_000_000

SOONEST_RETRY = 1.0
LATEST_RETRY = 60.0


def retry_after(to_drain: float, drain_rate: float) -> float:
    if drain_rate <= 0:
        return LATEST_RETRY
    return round(min(max(to_drain / drain_rate, SOONEST_RETRY), LATEST_RETRY), 1)


def _by_queue(messages: Sequence[Outgoing]) -> dict[str, list[Outgoing]]:
    queues: dict[str, list[Outgoing]] = {}
    for message in messages:
        queues.setdefault(message.queue, []).append(message)
    return queues


def _parts(messages: Sequence[Outgoing]) -> Iterator[list[Outgoing]]:
    """The first part has a message of each queue that can refuse, so that it judges them all."""
    leaders: dict[str, Outgoing] = {}
    for message in messages:
        if not message.admission.exempt:
            leaders.setdefault(message.queue, message)
    part, size = list(leaders.values()), 0
    for message in messages:
        if leaders.get(message.queue) is message:
            continue
        if len(part) >= PART_MESSAGES or size >= PART_BYTES:
            yield part
            part, size = [], 0
        part.append(message)
        size += len(message.envelope)
    yield part


class Publishing:
    def __init__(self, session: Session, catalog: Catalog, idempotency_seconds: float) -> None:
        self._session = session
        self._catalog = catalog
        self._idempotency_ms = int(idempotency_seconds * 1000)

    def publish(
        self,
        messages: Sequence[Outgoing],
        *,
        group: bool = False,
        will_wait: bool = False,
        admitted: bool = False,
        relayed: bool = False,
    ) -> list[str]:
        """Store all the messages or none. Returns the first task's id for each duplicate.

        A send too large for one script is judged whole, then stored in parts. The options are
        the flags of `lua/publish.lua`.
        """
        flags = "g" * group + "w" * will_wait + "a" * admitted + "r" * relayed
        if len(messages) == 1:
            return self._publish_part(messages, flags, ())
        first, *others = (
            [messages]
            if len(messages) <= PART_MESSAGES
            and sum(len(message.envelope) for message in messages) <= PART_BYTES
            else _parts(messages)
        )
        later = [message for part in others for message in part if not message.admission.exempt]
        duplicates = self._publish_part(first, flags, later)
        for part in others:
            duplicates += self._publish_part(part, flags + "a", ())
        return duplicates

    def _publish_part(
        self, messages: Sequence[Outgoing], flags: str, later: Sequence[Outgoing]
    ) -> list[str]:
        session, queues, later_by_queue = self._session, _by_queue(messages), _by_queue(later)
        new_work = "r" in flags or (
            "a" not in flags and not all(message.admission.exempt for message in messages)
        )
        publish = script("publish", "" if new_work else "allow-oom")
        keys: list[Any] = []
        arguments: list[Any] = [flags, self._idempotency_ms, len(queues)]
        for queue, bound in queues.items():
            keys += session.keys.of_queue(queue, publish.parts)
            following = later_by_queue.get(queue, ())
            arguments += (int(bound[0].transient_seconds * 1000), len(bound), len(following))
            arguments.append(sum(1 + len(m.task_id) + len(m.envelope) for m in following))
            for message in bound:
                stored = join_message(message.task_id, message.envelope)
                arguments += (message.id, message.admission.value, message.lane, message.due_ms)
                arguments += (message.idempotency_key, stored)
        if any(message.idempotency_key for message in messages):
            keys += session.keys.idempotency

        names = list(queues)
        while True:
            try:
                reply = session.server.run(evaluate(publish, keys, self._catalog.epoch, *arguments))
            except OutOfMemory:
                raise self._out_of_memory(names[0]) from None
            session.announce(reply[1], names)
            if reply[0] == b"stored":
                return [task_id.decode() for task_id in reply[2]]
            if reply[0] == b"refused":
                position, reason, depth, limit, can_fit, share, rate = reply[2:]
                wait = retry_after(float(share) * depth, float(rate))
                raise QueueSaturated(
                    names[position - 1], depth, limit, reason.decode(), wait, bool(can_fit)
                )
            self._catalog.register(names[reply[2] - 1])

    def _out_of_memory(self, queue: str) -> QueueSaturated:
        depth, memory = self._session.server.run_all(
            [command("HLEN", self._session.keys.part(queue, "messages")), command("INFO", "memory")]
        )
        limit = re.search(rb"^maxmemory:(\d+)", memory, re.MULTILINE)
        return QueueSaturated(queue, depth, int(limit[1]) if limit else 0, "memory", LATEST_RETRY)
