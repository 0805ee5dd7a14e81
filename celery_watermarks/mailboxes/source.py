"""What ingress asks of the place that its envelopes come from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from celery_watermarks.mailboxes.envelope import Envelope


@runtime_checkable
class Source(Protocol):
    """A `Mailbox` is one. An envelope keeps its cursor for good, and no other ever gets it."""

    name: str

    def pull(self, limit: int, wait: float) -> Sequence[Envelope]:
        """The first that are not acknowledged, in order. If none, wait at most so many seconds."""

    def ack_up_to(self, cursor: str) -> None:
        """This envelope and all before it are dealt with. It may be called twice."""
