"""Goes round the lines of paced rows. Each tenant has a line of its own for each queue."""

from __future__ import annotations

from collections.abc import Iterator

from celery_watermarks.transport.pacing import SlowStart
from django_celery_watermarks.models import OutboxMessage, OutboxQuerySet

_LINES_IN_A_STEP = 25

Line = tuple[str, str]
"""A queue and a tenant."""


class PacedLines:
    """One relay's. A long round takes several steps, so that other rows go in between."""

    def __init__(self, rows: OutboxQuerySet) -> None:
        self._rows = rows
        self._last: Line | None = None
        self._slow_starts: dict[Line, SlowStart] = {}
        self._of_last_round: dict[Line, SlowStart] = {}

    @property
    def is_mid_round(self) -> bool:
        return self._last is not None

    def next_heads(self) -> Iterator[tuple[OutboxMessage, SlowStart]]:
        """The first row of each of the next few lines, and how many of its rows to offer."""
        for _ in range(_LINES_IN_A_STEP):
            if not (head := self._next_head()):
                self._last, self._of_last_round, self._slow_starts = None, self._slow_starts, {}
                return
            line = self._last = head.paced_for, head.tenant
            self._slow_starts[line] = self._of_last_round.get(line) or SlowStart()
            yield head, self._slow_starts[line]

    def _next_head(self) -> OutboxMessage | None:
        queue, tenant = self._last or ("", "")
        heads = self._rows.pending().only("paced_for", "tenant", "queue", "extras")
        in_same_queue = heads.filter(paced_for=queue, tenant__gt=tenant).first() if queue else None
        return in_same_queue or heads.filter(paced_for__gt=queue).first()
