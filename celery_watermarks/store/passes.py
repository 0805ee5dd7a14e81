"""Sends a single message by one of the short scripts, while its queue has a pass for it.

`lua/include/pass.lua` says what a pass is.
"""

from __future__ import annotations

from time import monotonic
from typing import Any, NamedTuple

from celery_watermarks.records import Admission, Outgoing
from celery_watermarks.store import flows, refusals
from celery_watermarks.store.memory import FRESH_SECONDS
from celery_watermarks.store.redis import oversize
from celery_watermarks.store.redis.server import Call, evaluate
from celery_watermarks.store.scripts import Script, script
from celery_watermarks.store.session import Session

_USUAL = {one: one.value for one in (Admission.ORDINARY, Admission.BODY, Admission.CONTINUATION)}


class _Pass(NamedTuple):
    """This process's leave to use a queue's pass."""

    script: Script
    keys: tuple[bytes, ...]
    lately: bytes
    """The field in which its sends are counted."""


def is_usual(message: Outgoing) -> bool:
    """Whether a short script could store it."""
    is_timed = message.due_ms or message.expires_ms or message.transient_seconds
    if is_timed or message.idempotency_key or message.beat_entry or message.lane % 1:
        return False
    if (flow := message.flow) and (
        flow.ordering_key or flow.unique_key or flow.throttles or not flow.tenant
    ):
        return False
    return message.admission in _USUAL and len(message.envelope) <= oversize.ALWAYS_FITS


class Passes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._passes: dict[tuple[str, Admission, bool], _Pass] = {}
        """By queue, admission, and whether the message has a tenant."""
        self._forget_at = 0.0

    def clear(self) -> None:
        self._passes, self._forget_at = {}, monotonic() + FRESH_SECONDS

    def call_for(self, message: Outgoing) -> Call | None:
        """Of a short script, which answers 1 if it stores the message. None without a pass."""
        # The general script smooths the rates, and is preceded by a look at Redis's settings.
        if monotonic() >= self._forget_at:
            self.clear()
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

    def refuse_or_drop(self, message: Outgoing, reply: Any) -> None:
        """For a short script's other answers. If it returns, the general script must judge."""
        if reply:
            raise refusals.at_limit(message.queue, reply)
        self._passes.pop((message.queue, message.admission, message.flow is not None), None)

    def keep(self, message: Outgoing, node: bytes) -> None:
        has_tenant, queue = message.flow is not None, message.queue
        name = "publish_for_tenant" if has_tenant else "publish_one"
        short = script(name, "allow-oom" if message.admission.exempt else "")
        keys = self._session.keys.of_queue(queue, short.parts)
        self._passes[queue, message.admission, has_tenant] = _Pass(short, keys, b"lately:" + node)
