"""Stores messages, or raises the refusal."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from celery_watermarks.errors import (
    EvictingStore,
    QueueSaturated,
    RunMerged,
    SendUnconfirmed,
    UnsupportedStore,
)
from celery_watermarks.records import Admission, Outgoing, Producer
from celery_watermarks.store import flows, refusals, revocations
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.memory import FRESH_SECONDS, memory_at
from celery_watermarks.store.parts import by_queue, judged_with_first, later_rows, split
from celery_watermarks.store.redis import oversize
from celery_watermarks.store.redis.confirming import Confirmation, Copies
from celery_watermarks.store.redis.pipelining import LARGEST_SHARED, Steps, run_alone
from celery_watermarks.store.redis.server import Call, OutOfMemory, evaluate
from celery_watermarks.store.scripts import Script, script
from celery_watermarks.store.session import Session, join_message

logger = logging.getLogger("celery_watermarks")

_LONGEST_NODE_NAME = 100

_USUAL = {one: one.value for one in (Admission.ORDINARY, Admission.BODY, Admission.CONTINUATION)}
_NEW_WORK = (Admission.ORDINARY, Admission.GROUP, Admission.PACED)


class _Mode(NamedTuple):
    """How a send is judged. All but `frees_memory` are flags of `lua/publish.lua`."""

    is_group: bool = False
    will_wait: bool = False
    admitted: bool = False
    relayed: bool = False
    frees_memory: bool = False
    judge_only: bool = False
    at_maxmemory: bool = False
    wants_pass: bool = False


class _Pass(NamedTuple):
    """This process's leave to use a queue's pass: see `lua/include/pass.lua`."""

    script: Script
    keys: tuple[bytes, ...]
    lately: bytes
    """The field in which its sends are counted."""


class Publishing:
    def __init__(
        self,
        session: Session,
        catalog: Catalog,
        idempotency_seconds: float,
        producer: Producer,
        allow_eviction: bool = False,
    ) -> None:
        self._session = session
        self._catalog = catalog
        self._copies = session.copies or None
        self._allow_eviction = allow_eviction
        self._idempotency_ms = int(idempotency_seconds * 1000)
        node = producer.node.encode(errors="replace")[:_LONGEST_NODE_NAME]
        self.producer = (node, int(producer.tau_seconds * 1000))
        self._passes: dict[tuple[str, Admission, bool], _Pass] = {}
        """By queue, admission, and whether the message has a tenant."""
        self._forget_at = 0.0

    def publish(
        self,
        messages: Sequence[Outgoing],
        *,
        group: bool = False,
        will_wait: bool = False,
        admitted: bool = False,
        relayed: bool = False,
        frees_memory: bool = False,
    ) -> list[str]:
        """Store all the messages or none. Returns the first task's id for each duplicate.

        A send too large for one script, or spread over a Cluster's slots, is judged whole and
        then stored in parts. The options are the flags of `lua/publish.lua`, and `frees_memory`,
        for a send after which the caller deletes as much, so that `maxmemory` need not stop it.
        """
        copies = self._copies
        is_plain = not (copies or group or will_wait or admitted or relayed or frees_memory)
        is_usual = is_plain and len(messages) == 1 and _is_usual(messages[0])
        if is_usual and (call := self._short_call(messages[0])):
            try:
                reply = self._session.server.run(call)
            except OutOfMemory:
                raise self._at_maxmemory(messages[0].queue, 1) from None
            if reply == 1:
                return []
            self._refuse_or_drop_pass(messages[0], reply)
        if not self._allow_eviction and (relayed or not admitted):
            self._check_eviction(messages, relayed)
        mode = _Mode(group, will_wait, admitted, relayed, frees_memory, wants_pass=is_usual)
        if copies and not all(message.transient_seconds for message in messages):
            return self._publish_confirmed(messages, mode, copies)
        if len(messages) != 1:
            return self._publish_across(messages, mode, None)
        return self._publish_part(messages, mode, (), None)

    def pipeline_for(self, messages: Sequence[Outgoing]) -> Hashable | None:
        """Equal for the sends that can share a round trip. None if this one needs `publish`."""
        session, queue = self._session, messages[0].queue
        if len(messages) == 1:
            if len(messages[0].envelope) > LARGEST_SHARED:
                return None
        elif (
            sum(len(message.envelope) for message in messages) > LARGEST_SHARED
            or len(list(split(messages))) > 1
            or (len(by_queue(messages)) > 1 and session.server.endpoint.is_sharded)
        ):
            return None
        return self.pipeline_of(queue)

    def pipeline_of(self, queue: str) -> Hashable:
        """On a Cluster each master has its own, so that one's absence holds up no other."""
        server = self._session.server
        if not server.endpoint.absences:
            return ""
        return server.master_of(self._session.keys.part(queue, "meta")) or ""

    def steps_to_publish(
        self, messages: Sequence[Outgoing], *, group: bool, will_wait: bool
    ) -> Steps[list[str]]:
        """As `publish`, for a send that has a pipeline."""
        copies = self._copies
        is_plain = not (copies or group or will_wait)
        is_usual = is_plain and len(messages) == 1 and _is_usual(messages[0])
        if is_usual and (call := self._short_call(messages[0])):
            try:
                reply = yield call
            except OutOfMemory:
                raise self._at_maxmemory(messages[0].queue, 1) from None
            if reply == 1:
                return []
            self._refuse_or_drop_pass(messages[0], reply)
        if not self._allow_eviction:
            self._check_eviction(messages, relayed=False)
        mode = _Mode(group, will_wait, wants_pass=is_usual)
        confirmation = Confirmation(self._session.server, copies) if copies else None
        duplicates = yield from self._steps_of_part(messages, mode, (), confirmation)
        if confirmation:
            confirmation.check(messages[0].queue)
        return duplicates

    def judge(self, messages: Sequence[Outgoing]) -> None:
        """Raises the refusal that this group, all for one queue, would get. Stores nothing."""
        parts = list(split(messages))
        self._publish_part(
            parts[0], _Mode(is_group=True, judge_only=True), judged_with_first(parts), None
        )

    def check_eviction(self, queue: str, error: type[Exception] = EvictingStore) -> None:
        session = self._session
        # Asked again before a refusal, so that the remedy works at once.
        evicts = not self._allow_eviction and memory_at(session, queue).evicts_queues
        if evicts and (memory := memory_at(session, queue, 0)).evicts_queues:
            raise error(memory.eviction_problem)

    def _check_eviction(self, messages: Sequence[Outgoing], relayed: bool) -> None:
        """What is accepted already goes on, and so does beat, for which refused is lost."""
        checked = None
        for message in messages:
            is_new = message.admission in _NEW_WORK and not message.beat_entry
            if (is_new or relayed) and message.queue != checked:
                checked = message.queue
                # For a row or a letter it is the store that is at fault, and they wait for it.
                self.check_eviction(checked, UnsupportedStore if relayed else EvictingStore)

    def _short_call(self, message: Outgoing) -> Call | None:
        """Of a short script, which answers 1 if it stores the message. None without a pass."""
        # The general script smooths the rates, and is preceded by a look at Redis's settings.
        if (now := monotonic()) >= self._forget_at:
            self._passes, self._forget_at = {}, now + FRESH_SECONDS
        kind = (message.queue, message.admission, message.flow is not None)
        if not (known := self._passes.get(kind)):
            return None
        label = message.task_id.encode()
        return evaluate(
            known.script,
            known.keys,
            id=message.id,
            message=b"%c%b%b" % (len(label), label, message.envelope),
            admission=_USUAL[message.admission],
            lane=message.lane,
            lately=known.lately,
            **({"tenant": flows.tenant_of(message)} if message.flow else {}),
        )

    def _refuse_or_drop_pass(self, message: Outgoing, reply: Any) -> None:
        """For a short script's other answers. If it returns, the general script must judge."""
        if reply:
            raise refusals.at_limit(message.queue, reply)
        self._passes.pop((message.queue, message.admission, message.flow is not None), None)

    def _at_maxmemory(self, queue: str, counted: int) -> QueueSaturated:
        return refusals.at_maxmemory(self._session, self._catalog, queue, counted)

    def _keep_pass(self, message: Outgoing, node: bytes) -> None:
        has_tenant, queue = message.flow is not None, message.queue
        name = "publish_for_tenant" if has_tenant else "publish_one"
        short = script(name, "allow-oom" if message.admission.exempt else "")
        keys = self._session.keys.of_queue(queue, short.parts)
        self._passes[queue, message.admission, has_tenant] = _Pass(short, keys, b"lately:" + node)

    def _publish_confirmed(
        self, messages: Sequence[Outgoing], mode: _Mode, copies: Copies
    ) -> list[str]:
        confirmation = Confirmation(self._session.server, copies)
        duplicates = self._publish_across(messages, mode, confirmation)
        try:
            confirmation.check(messages[0].queue)
        except SendUnconfirmed as doubt:
            if mode.relayed or any(m.admission is not Admission.CONTINUATION for m in messages):
                raise
            # Celery would answer an error by failing a task that has succeeded.
            logger.warning("%s", doubt)
        return duplicates

    def _publish_across(
        self, messages: Sequence[Outgoing], mode: _Mode, confirmation: Confirmation | None
    ) -> list[str]:
        """On a Cluster a script reaches one queue. The first is judged as it is stored."""
        is_sharded = self._session.server.endpoint.is_sharded
        first, *others = by_queue(messages).values() if is_sharded else [messages]
        for share in others:
            if not mode.admitted and not all(message.admission.exempt for message in share):
                parts = list(split(share))
                self._publish_part(
                    parts[0], mode._replace(judge_only=True), judged_with_first(parts), None
                )
        duplicates = self._publish_together(first, mode, confirmation)
        for share in others:
            try:
                # Not yet as admitted, so that `drop-head` and `enforce=False` have their effect.
                duplicates += self._publish_together(
                    share, mode._replace(will_wait=True), confirmation
                )
            except QueueSaturated:
                duplicates += self._publish_together(
                    share, mode._replace(admitted=True), confirmation
                )
        return duplicates

    def _publish_together(
        self, messages: Sequence[Outgoing], mode: _Mode, confirmation: Confirmation | None
    ) -> list[str]:
        parts = list(split(messages))
        duplicates = self._publish_part(parts[0], mode, judged_with_first(parts), confirmation)
        for part in parts[1:]:
            duplicates += self._publish_part(part, mode._replace(admitted=True), (), confirmation)
        return duplicates

    def _publish_part(
        self,
        messages: Sequence[Outgoing],
        mode: _Mode,
        later: Sequence[Outgoing],
        confirmation: Confirmation | None,
    ) -> list[str]:
        server, steps = (
            self._session.server,
            self._steps_of_part(messages, mode, later, confirmation),
        )
        if sum(len(message.envelope) for message in messages) <= oversize.ALWAYS_FITS:
            return run_alone(steps, server.run)
        key = self._session.keys.part(messages[0].queue, "meta")
        return run_alone(steps, lambda call: oversize.run(server, call, key))

    def _steps_of_part(
        self,
        messages: Sequence[Outgoing],
        mode: _Mode,
        later: Sequence[Outgoing],
        confirmation: Confirmation | None,
    ) -> Steps[list[str]]:
        session, names = self._session, list(by_queue(messages))
        is_new_work = mode.relayed or not (
            mode.admitted or all(m.admission.exempt for m in messages)
        )
        may_pass_maxmemory = not is_new_work or mode.frees_memory or mode.at_maxmemory
        publish = script("publish", "allow-oom" if may_pass_maxmemory else "")
        keys = self._keys(publish, messages, names)
        arguments = self._arguments(messages, mode, later)
        while True:
            call = evaluate(publish, keys, epoch=self._catalog.epoch, **arguments)
            try:
                reply = yield confirmation.after(call) if confirmation else call
            except OutOfMemory:
                if messages[0].beat_entry and not may_pass_maxmemory:
                    mode = mode._replace(at_maxmemory=True)
                    return (yield from self._steps_of_part(messages, mode, later, confirmation))
                is_final = not (
                    mode.will_wait or mode.relayed or messages[0].admission is Admission.PACED
                )
                counted = (len(messages) + len(later)) * is_final
                raise self._at_maxmemory(names[0], counted) from None
            session.announce(reply[1], names)
            if mode.wants_pass and reply[0] in (b"stored", b"refused") and reply[3]:
                self._keep_pass(messages[0], reply[3])
            if reply[0] == b"stored":
                return [task_id.decode() for task_id in reply[2]]
            if reply[0] == b"refused":
                raise refusals.at_limit(names[reply[2] - 1], reply[4:])
            if reply[0] == b"merged":
                raise RunMerged(names[reply[2] - 1])
            if reply[0] == b"look up":
                arguments["looked_up"] += revocations.look_up(session, reply[2])
            if reply[0] == b"stale":
                self._catalog.register(names[reply[2] - 1])

    def _keys(self, publish: Script, messages: Sequence[Outgoing], queues: list[str]) -> list[Any]:
        session = self._session
        keys: list[Any] = [key for q in queues for key in session.keys.of_queue(q, publish.parts)]
        if any(m.idempotency_key or (m.flow and m.flow.unique_key) for m in messages):
            is_sharded = session.server.endpoint.is_sharded
            keys.append(keys[0] if is_sharded else session.keys.revoked)
            # Keys in a slot of their own could not be used up in the same step as the store.
            own = session.keys.of_queue(queues[0], ("key_tasks", "key_expiry"))
            keys += own if is_sharded else session.keys.idempotency
        return keys

    def _arguments(
        self, messages: Sequence[Outgoing], mode: _Mode, later: Sequence[Outgoing]
    ) -> dict[str, Any]:
        """Those of `lua/publish.lua`, but for the epoch."""
        queues, flags = by_queue(messages), mode._asdict()
        in_turn = [message for own in queues.values() for message in own]
        del flags["frees_memory"]
        return {
            **flags,
            "idempotency_ms": self._idempotency_ms,
            "node": self.producer[0],
            "tau_ms": self.producer[1],
            "beat_entry": messages[0].beat_entry,
            "queues": [self._share(own, mode.wants_pass) for own in queues.values()],
            "messages": [_row(message) for message in in_turn],
            "flows": flows.rows(in_turn),
            "sees_revocations": not self._session.server.endpoint.is_sharded,
            "looked_up": [],
            "later": later_rows(list(queues), later),
        }

    def _share(self, messages: Sequence[Outgoing], wants_pass: bool) -> dict[str, int]:
        """What one queue gets of a send."""
        is_judged = wants_pass or not all(message.admission.exempt for message in messages)
        return {
            "transient_ms": int(messages[0].transient_seconds * 1000),
            "maxmemory": memory_at(self._session, messages[0].queue).maxmemory if is_judged else 0,
            "messages": len(messages),
        }


def _is_usual(message: Outgoing) -> bool:
    """Whether a short script could store it."""
    is_timed = message.due_ms or message.expires_ms or message.transient_seconds
    if is_timed or message.idempotency_key or message.beat_entry or message.lane % 1:
        return False
    if (flow := message.flow) and (
        flow.ordering_key or flow.unique_key or flow.throttles or not flow.tenant
    ):
        return False
    return message.admission in _USUAL and len(message.envelope) <= oversize.ALWAYS_FITS


def _row(message: Outgoing) -> dict[str, Any]:
    return {
        "id": message.id,
        "admission": message.admission.value,
        "lane": message.lane,
        "due": message.due_ms,
        "expires": message.expires_ms,
        "key": message.idempotency_key,
        "stored": join_message(message.task_id, message.envelope),
    }
