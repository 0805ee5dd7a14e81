"""Stores messages, or raises the refusal."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any

from celery_watermarks.errors import QueueSaturated, SendUnconfirmed
from celery_watermarks.records import Admission, Outgoing, Producer
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.confirming import Confirmation, Copies
from celery_watermarks.store.scripts import script
from celery_watermarks.store.server import OutOfMemory, command, evaluate
from celery_watermarks.store.session import Session, join_message

logger = logging.getLogger("celery_watermarks")

# The most that one script stores, so that none holds Redis up for long.
PART_MESSAGES = 1_000
PART_BYTES = 16_000_000

_LONGEST_NODE_NAME = 100

_USUAL = {one: one.value for one in (Admission.ORDINARY, Admission.BODY, Admission.CONTINUATION)}
_DECLINED_SECONDS = 0.05
_MOST_DECLINED = 1_000

SOONEST_RETRY = 1.0
LATEST_RETRY = 60.0


def _wait(depth: int, used: int, adding: int, limit: int, rate: bytes) -> float:
    """Coming back for the last free place invites another refusal, so aim for a tenth free."""
    share = min((used + adding - 0.9 * limit) / max(used, 1), 1)
    return retry_after(share * depth, float(rate))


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
    # A scheduled message takes twice as long to store.
    most = PART_MESSAGES // 2 if any(message.due_ms for message in messages) else PART_MESSAGES
    if len(messages) <= most and sum(len(m.envelope) for m in messages) <= PART_BYTES:
        yield list(messages)
        return
    leaders: dict[str, Outgoing] = {}
    for message in messages:
        if not message.admission.exempt:
            leaders.setdefault(message.queue, message)
    part, size = list(leaders.values()), 0
    for message in messages:
        if leaders.get(message.queue) is message:
            continue
        if len(part) >= most or size >= PART_BYTES:
            yield part
            part, size = [], 0
        part.append(message)
        size += len(message.envelope)
    yield part


def _judged_with_first(parts: list[list[Outgoing]]) -> list[Outgoing]:
    return [message for part in parts[1:] for message in part if not message.admission.exempt]


class Publishing:
    def __init__(
        self,
        session: Session,
        catalog: Catalog,
        idempotency_seconds: float,
        producer: Producer,
    ) -> None:
        self._session = session
        self._catalog = catalog
        self._idempotency_ms = int(idempotency_seconds * 1000)
        node = producer.node.encode(errors="replace")[:_LONGEST_NODE_NAME]
        self.producer = (node, int(producer.tau_seconds * 1000))
        self._flow = (b"from:" + node, self.producer[1])
        self._declined_until: dict[str, float] = {}
        self._is_sharded = session.server.endpoint.is_sharded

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

        A send too large for one script, or spread over a Cluster's slots, is judged whole and
        then stored in parts. The options are the flags of `lua/publish.lua`.
        """
        flags = "g" * group + "w" * will_wait + "a" * admitted + "r" * relayed
        copies = self._session.copies
        if copies and not all(message.transient_seconds for message in messages):
            return self._publish_confirmed(messages, flags, copies)
        if len(messages) != 1:
            return self._publish_across(messages, flags, None)
        if not flags and self._publish_one(messages[0]):
            return []
        return self._publish_part(messages, flags, (), None)

    def _publish_one(self, message: Outgoing) -> bool:
        """Returns false if the general script must deal with it."""
        queue, admission = message.queue, message.admission
        unusual = message.due_ms or message.idempotency_key or message.transient_seconds
        if unusual or admission not in _USUAL or monotonic() < self._declined_until.get(queue, 0):
            return False
        session, stored = self._session, join_message(message.task_id, message.envelope)
        call = session.call(
            "publish_one",
            queue,
            *(self._catalog.epoch, message.id, stored, _USUAL[admission], message.lane),
            *self._flow,
            flags="allow-oom" if admission is Admission.CONTINUATION else "",
        )
        try:
            reply = session.server.run(call)
        except OutOfMemory:
            raise self._out_of_memory(queue) from None
        if reply == 1:
            return True
        if reply:
            depth, limit, rate = reply
            raise QueueSaturated(queue, depth, limit, "hard", _wait(depth, depth, 1, limit, rate))
        # The next one would probably be declined too, which costs a round trip.
        if len(self._declined_until) >= _MOST_DECLINED:
            self._declined_until.clear()
        self._declined_until[queue] = monotonic() + _DECLINED_SECONDS
        return False

    def _publish_confirmed(
        self, messages: Sequence[Outgoing], flags: str, copies: Copies
    ) -> list[str]:
        confirmation = Confirmation(self._session.server, copies)
        duplicates = self._publish_across(messages, flags, confirmation)
        try:
            confirmation.check(messages[0].queue)
        except SendUnconfirmed as doubt:
            if "r" in flags or any(m.admission is not Admission.CONTINUATION for m in messages):
                raise
            # Celery would answer an error by failing a task that has succeeded.
            logger.warning("%s", doubt)
        return duplicates

    def _publish_across(
        self, messages: Sequence[Outgoing], flags: str, confirmation: Confirmation | None
    ) -> list[str]:
        """On a Cluster a script reaches one queue. The first is judged as it is stored."""
        first, *others = _by_queue(messages).values() if self._is_sharded else [messages]
        for share in others:
            if "a" not in flags and not all(message.admission.exempt for message in share):
                parts = list(_parts(share))
                self._publish_part(parts[0], flags + "j", _judged_with_first(parts), None)
        duplicates = self._publish_together(first, flags, confirmation)
        for share in others:
            try:
                # Not yet as admitted, so that `drop-head` and `enforce=False` have their effect.
                duplicates += self._publish_together(share, flags + "w", confirmation)
            except QueueSaturated:
                duplicates += self._publish_together(share, flags + "a", confirmation)
        return duplicates

    def _publish_together(
        self, messages: Sequence[Outgoing], flags: str, confirmation: Confirmation | None
    ) -> list[str]:
        parts = list(_parts(messages))
        duplicates = self._publish_part(parts[0], flags, _judged_with_first(parts), confirmation)
        for part in parts[1:]:
            duplicates += self._publish_part(part, flags + "a", (), confirmation)
        return duplicates

    def _publish_part(
        self,
        messages: Sequence[Outgoing],
        flags: str,
        later: Sequence[Outgoing],
        confirmation: Confirmation | None,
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
        arguments += self.producer
        if any(message.idempotency_key for message in messages):
            # Keys in a slot of their own could not be used up in the same step as the store.
            own = session.keys.of_queue(messages[0].queue, ("key_tasks", "key_expiry"))
            keys += own if self._is_sharded else session.keys.idempotency

        names = list(queues)
        while True:
            call = evaluate(publish, keys, self._catalog.epoch, *arguments)
            try:
                reply = session.server.run(confirmation.after(call) if confirmation else call)
            except OutOfMemory:
                raise self._out_of_memory(names[0]) from None
            session.announce(reply[1], names)
            if reply[0] == b"stored":
                return [task_id.decode() for task_id in reply[2]]
            if reply[0] == b"refused":
                position, reason, depth, limit, can_fit, used, adding, rate = reply[2:]
                wait = _wait(depth, used, adding, limit, rate)
                raise QueueSaturated(
                    names[position - 1], depth, limit, reason.decode(), wait, bool(can_fit)
                )
            self._catalog.register(names[reply[2] - 1])

    def _out_of_memory(self, queue: str) -> QueueSaturated:
        session = self._session
        depth = session.server.run(command("HLEN", session.keys.part(queue, "messages")))
        return QueueSaturated(queue, depth, session.maxmemory(queue), "memory", LATEST_RETRY)
