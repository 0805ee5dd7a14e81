"""A call, as the reader of replies knows it."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass, field

from celery_watermarks.mailboxes.envelope import Envelope


@dataclass(eq=False)
class Waiter:
    service: str
    method: str
    idempotency_key: str
    correlation_id: str
    future: Future[Envelope] = field(default_factory=Future)

    def is_answered_by(self, reply: Envelope) -> bool:
        """A key, and so a correlation id, may serve several methods. A reply need not say which."""
        names = ("service", "method", "idempotency_key")
        return all(getattr(reply, name) in ("", getattr(self, name)) for name in names)
