"""Runs a mailbox's scripts, and deletes the mailboxes that are abandoned."""

from __future__ import annotations

import logging
import math
from contextlib import suppress
from typing import Any

from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.store import Store
from celery_watermarks.store.scripts import Flags
from celery_watermarks.store.server import OutOfMemory, command

logger = logging.getLogger("celery_watermarks")

SWEEP_SECONDS = 30
# How long a write is remembered so that its repeat, after a lost reply, changes nothing.
REPEAT_SECONDS = 5 * 60

_READ_AT_ONCE = 200
_MOST_DELETED_AT_ONCE = 100


class MailboxScripts:
    """`expires` is in seconds. `math.inf` is never, and None leaves it as Redis has it."""

    def __init__(self, store: Store, name: str, expires: float | None = None) -> None:
        self.store = store
        self.queue = MAILBOX_PREFIX + name
        self._expires_ms = "" if expires is None else 0 if expires == math.inf else ms(expires)

    def run(self, name: str, *arguments: Any, flags: Flags = "allow-oom") -> list[Any]:
        """The script's outcome, without its notes."""
        session, catalog = self.store.session, self.store.catalog
        while True:
            common = (catalog.epoch, self._expires_ms)
            call = session.call(name, self.queue, *common, *arguments, flags=flags)
            outcome, _, expired, *rest = session.run_confirmed(self.queue, call)
            _report_expiry(self.queue, expired)
            if outcome != b"stale":
                return [outcome, *rest]
            # Only new mailboxes make more to sweep, so sweeping as they come keeps up.
            sweep_if_due(self.store)
            catalog.register(self.queue)

    def delete(self) -> None:
        _delete(self.store, self.queue, "always")


def ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def sweep_if_due(store: Store) -> None:
    """One process of the fleet sweeps in each interval."""
    server, turn = store.session.server, store.keys.mailbox_sweep
    # At `maxmemory` nobody can take the turn, and a sweep is most welcome.
    with suppress(OutOfMemory):
        if not server.run(command("SET", turn, 1, "NX", "EX", SWEEP_SECONDS)):
            return
    abandoned = _find_abandoned(store)
    for queue in abandoned[:_MOST_DELETED_AT_ONCE]:
        _delete(store, queue, "if_abandoned")
    if len(abandoned) > _MOST_DELETED_AT_ONCE:
        server.run(command("DEL", turn))


def _find_abandoned(store: Store) -> list[str]:
    queues = [queue for queue in store.catalog.queues() if queue.startswith(MAILBOX_PREFIX)]
    abandoned = []
    for start in range(0, len(queues), _READ_AT_ONCE):
        some = queues[start : start + _READ_AT_ONCE]
        calls = [store.session.call("mailboxes/abandoned", q, flags="no-writes") for q in some]
        replies = store.session.server.run_all(calls)
        abandoned += [queue for queue, reply in zip(some, replies, strict=True) if reply]
    return abandoned


def _delete(store: Store, queue: str, condition: str) -> None:
    call = store.session.call("mailboxes/empty", queue, condition)
    ((outcome, _, expired),) = store.session.run_all([(queue, call)])
    _report_expiry(queue, expired)
    if outcome == b"emptied":
        store.queues.delete(queue)


def _report_expiry(queue: str, envelopes: int) -> None:
    if envelopes:
        logger.warning("%r was abandoned, and has expired with %d envelopes.", queue, envelopes)
