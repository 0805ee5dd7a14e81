"""Each queue's status as the page draws it, and which queues need attention."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from celery_watermarks.operations.queues import unattended
from celery_watermarks.records import QueueStatus
from django_celery_watermarks.text import digest, storable_name

# The worst first. A queue counts under the first that it has.
_TROUBLES: dict[str, Callable[[QueueStatus], object]] = {
    "saturated": lambda status: status.state == "saturated",
    "with no consumer": unattended,
    "past the soft mark": lambda status: status.state == "soft",
    "with too many dead letters": lambda status: status.dead_state != "ok",
    "paused": lambda status: status.paused,
}


@dataclass(frozen=True)
class QueueRow:
    status: QueueStatus

    @property
    def key(self) -> str:
        """Names it in a page, an address or a form, whatever characters it has."""
        return storable_name(self.status.name)

    @property
    def is_unattended(self) -> bool:
        return bool(unattended(self.status))

    @property
    def trouble(self) -> str | None:
        return next((name for name, has_it in _TROUBLES.items() if has_it(self.status)), None)

    @property
    def override_key(self) -> str:
        """Tells the override that is shown from any other."""
        override = self.status.override
        return digest(override.pattern, f"{override.ends_at:.3f}") if override else ""

    @property
    def override_lasts(self) -> float:
        return max(self.status.override.ends_at - time.time(), 0) if self.status.override else 0

    @property
    def bar(self) -> dict[str, str]:
        """Where the depth and each mark fall. The bar ends at the hard mark unless overdrawn."""
        status = self.status
        points = {"depth": status.depth, "soft": status.soft, "hard": status.hard}
        marks = [
            mark for mark in (status.hard, status.soft and 2 * status.soft) if mark is not None
        ]
        if not marks:
            return {}
        end = max(marks[0], status.depth, 1)
        return {name: f"{at / end:.1%}" for name, at in points.items() if at is not None}


@dataclass(frozen=True)
class Summary:
    text: str
    state: str
    """Gives it the colour of the worst trouble."""


def trouble_first(statuses: Iterable[QueueStatus]) -> list[QueueRow]:
    """Then the overridden ones. Otherwise by name, so that a row moves only for a reason."""
    ranks = [*_TROUBLES, None]
    return sorted(
        map(QueueRow, statuses),
        key=lambda row: (ranks.index(row.trouble), not row.status.override, row.status.name),
    )


def summary(rows: Sequence[QueueRow]) -> Summary:
    """Of rows that have trouble first."""
    troubles = Counter(row.trouble for row in rows if row.trouble)
    queues = f"{len(rows):,} queue{'s' * (len(rows) != 1)}"
    if not troubles:
        return Summary(f"{queues}, and none needs attention.", "ok")
    counts = ", ".join(f"{count:,} {trouble}" for trouble, count in troubles.items())
    text = f"{troubles.total():,} of {queues} need{'s' * (troubles.total() == 1)} attention"
    is_grave = "saturated" in troubles or "with no consumer" in troubles
    return Summary(f"{text}: {counts}.", "saturated" if is_grave else "soft")
