"""Runs a mailbox's scripts."""

from __future__ import annotations

import math
from typing import Any

from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.store import Store
from celery_watermarks.store.mailboxes import sweeping
from celery_watermarks.store.scripts import Flags

# How long a write is remembered so that its repeat, after a lost reply, changes nothing.
REPEAT_SECONDS = 5 * 60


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
            sweeping.report_expiry(self.queue, expired)
            if outcome != b"stale":
                return [outcome, *rest]
            # Only new mailboxes make more to sweep, so sweeping as they come keeps up.
            sweeping.sweep_if_due(self.store)
            catalog.register(self.queue)

    def delete(self) -> None:
        sweeping.delete(self.store, self.queue, "always")


def ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)
