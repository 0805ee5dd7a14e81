"""Keeps an outbox row behind every earlier row of its ordering key.

Ids give the order: a row that was written earlier in the same transaction, or committed before
another was written, has the lower id, and whoever sees the later row sees it too. So a row may go
once each pending row of its key with a lower id is ahead of it in the same batch.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from django_celery_watermarks.models import OutboxMessage, OutboxQuerySet

_SHORTEST_HOLD = timedelta(milliseconds=50)
_LONGEST_HOLD = timedelta(seconds=1)
_PATIENCE = timedelta(seconds=0.5)
_MOST_HELD_KEYS = 500
_MOST_SEEN_ROWS = 10_000
_PAGE = 2_000
_WHY = "It waits for an earlier row that has its ordering key."


class _Earlier(NamedTuple):
    """A key's first pending row outside the batch."""

    pk: int
    next_attempt_at: datetime | None


class KeyOrder:
    """One relay's."""

    def __init__(self, rows: OutboxQuerySet) -> None:
        self._rows = rows
        self._held: dict[str, datetime] = {}
        """The keys whose rows are left out of batches, which they might fill, and until when."""
        self._seen_at: dict[int, datetime] = {}
        """The rows that others were found waiting for, and when that first happened."""

    def held_keys(self, at: datetime) -> list[str]:
        self._held = {key: until for key, until in self._held.items() if until > at}
        return list(self._held)

    def note_delivered(self, rows: Iterable[OutboxMessage]) -> None:
        for row in rows if self._held else ():
            self._held.pop(row.ordering_key, None)

    def waiting_in(self, batch: Sequence[OutboxMessage], last: str) -> dict[int, _Earlier]:
        """By id, the rows that may not go yet. `last` is the tenant at which the batch was cut."""
        ordered = [row for row in batch if row.ordering_key]
        earlier: dict[str, _Earlier] = {}
        # Apart, so that another tenant's newer row does not make us read all of the last one's.
        for is_last in (False, True):
            if rows := [row for row in ordered if (row.tenant == last) == is_last]:
                # With PACE_ALL a key may have rows that are paced, and rows that are not.
                for lines in ({""}, {row.queue for row in rows}):
                    for key, found in self._earlier_than(rows, lines).items():
                        if key not in earlier or found.pk < earlier[key].pk:
                            earlier[key] = found
        return {
            row.pk: first
            for row in ordered
            if (first := earlier.get(row.ordering_key)) and first.pk < row.pk
        }

    def set_aside(
        self, batch: Sequence[OutboxMessage], waiting: dict[int, _Earlier], *, at_once: bool
    ) -> int:
        """Takes waiting rows out of the way of the next batches. Returns how many it could.

        An earlier row that is due is usually in another relay's batch, and gone in a moment. So
        unless `at_once`, those behind it are left for that relay, until it has stayed for a while.
        """
        now, count = timezone.now(), 0
        due_at: dict[datetime, list[int]] = {}
        if len(self._seen_at) > _MOST_SEEN_ROWS:
            self._seen_at.clear()
        for row in batch:
            if first := waiting.get(row.pk):
                retry_at = first.next_attempt_at or now
                if retry_at > now:
                    due_at.setdefault(retry_at, []).append(row.pk)
                elif not at_once and now < self._seen_at.setdefault(first.pk, now) + _PATIENCE:
                    continue
                if len(self._held) < _MOST_HELD_KEYS:
                    hold = min(max(retry_at - now, _SHORTEST_HOLD), _LONGEST_HOLD)
                    self._held[row.ordering_key] = now + hold
                count += retry_at > now or row.ordering_key in self._held
        for moment, ids in due_at.items():
            self._rows.filter(pk__in=ids).update(next_attempt_at=moment, last_error=_WHY)
        return count

    def _earlier_than(self, rows: Sequence[OutboxMessage], lines: set[str]) -> dict[str, _Earlier]:
        """Reads only the front of each line: the batch, and what it skipped."""
        own, keys = {row.pk for row in rows}, {row.ordering_key for row in rows}
        front = self._rows.pending().filter(
            paced_for__in=lines, tenant__in={row.tenant for row in rows}, pk__lt=max(own)
        )
        found: dict[str, _Earlier] = {}
        while unknown := keys - found.keys():
            of_keys = front.filter(ordering_key__in=unknown)
            most = len(own) + _PAGE
            page = list(of_keys.values_list("ordering_key", "pk", "next_attempt_at")[:most])
            for key, pk, next_attempt_at in page:
                if pk not in own:
                    found.setdefault(key, _Earlier(pk, next_attempt_at))
            if len(page) < most:
                break
        return found
