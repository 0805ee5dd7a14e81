"""Runs a mailbox's scripts."""

from __future__ import annotations

import math
from typing import Any

from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.store import Store
from celery_watermarks.store.mailboxes import sweeping
from celery_watermarks.store.redis.server import Call
from celery_watermarks.store.scripts import Flags

# How long a write is remembered so that its repeat, after a lost reply, changes nothing.
REPEAT_SECONDS = 5 * 60


class MailboxScripts:
    """`expires` is in seconds. `math.inf` is never, and None leaves it as Redis has it."""

    def __init__(self, store: Store, name: str, expires: float | None = None) -> None:
        self.store = store
        self.queue = MAILBOX_PREFIX + name
        self._expires_ms = "" if expires is None else 0 if expires == math.inf else ms(expires)

    def run(self, name: str, /, flags: Flags = "allow-oom", **arguments: Any) -> list[Any]:
        """The script's outcome, without its notes."""
        session, catalog = self.store.session, self.store.catalog
        while True:
            call = session.call(
                name,
                self.queue,
                flags,
                epoch=catalog.epoch,
                expires_ms=self._expires_ms,
                **arguments,
            )
            outcome, _, expired, *rest = self._reply_to(call)
            sweeping.report_expiry(self.queue, expired)
            if outcome != b"stale":
                return [outcome, *rest]
            # Only new mailboxes make more to sweep, so sweeping as they come keeps up.
            sweeping.sweep_if_due(self.store)
            catalog.register(self.queue)

    def _reply_to(self, call: Call) -> Any:
        return self.store.session.run_confirmed(self.queue, call)

    def delete(self) -> None:
        sweeping.delete(self.store, self.queue, "always")


def ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)
