"""Each queue's status as the page draws it, and which queues need attention."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from celery_watermarks.facts import QueueStatus
from celery_watermarks.operations.queues import unattended
from django_celery_watermarks.admin import figures
from django_celery_watermarks.text import digest, storable_name

# A busy queue always has a few failures. They are trouble from this share of what ends.
_MANY_FAILURES = 0.05


class Trouble(NamedTuple):
    words: str
    """They follow a count of queues."""
    badge: str
    """Empty if the queue's state says it."""
    is_grave: bool
    is_in: Callable[[QueueRow], object]


# The worst first. A queue counts under the first that it has.
_TROUBLES = (
    Trouble("saturated", "", True, lambda row: row.status.state == "saturated"),
    Trouble("with no consumer", "no consumer", True, lambda row: row.is_unattended),
    Trouble("failing", "failing", True, lambda row: row.status.failing),
    Trouble("with refused sends", "refusals", True, lambda row: row.status.refusals.total),
    Trouble("past the soft mark", "", False, lambda row: row.status.state == "soft"),
    Trouble("with an old lease", "old lease", False, lambda row: row.status.overdue_leases),
    Trouble("with too many dead letters", "", False, lambda row: row.status.dead_state != "ok"),
    Trouble("paused", "paused", False, lambda row: row.status.paused),
    Trouble("with a paused task", "paused task", False, lambda row: row.holds_paused_task),
    Trouble("with failures", "failures", False, lambda row: row.has_many_failures),
)


@dataclass(frozen=True)
class QueueRow:
    status: QueueStatus
    paused_tasks: Collection[str] = ()

    @property
    def key(self) -> str:
        """Names it in a page, an address or a form, whatever characters it has."""
        return storable_name(self.status.name)

    @property
    def is_unattended(self) -> bool:
        return bool(unattended(self.status))

    @property
    def has_many_failures(self) -> bool:
        """Short of failing altogether."""
        status = self.status
        least = max(_MANY_FAILURES * status.drain_rate, 0.005)
        return status.failure_rate >= least and not status.failing

    @property
    def holds_paused_task(self) -> bool:
        return any(task.name in self.paused_tasks for task in self.status.tasks)

    @property
    def trouble(self) -> Trouble | None:
        return next((trouble for trouble in _TROUBLES if trouble.is_in(self)), None)

    @property
    def badges(self) -> list[Trouble]:
        return [trouble for trouble in _TROUBLES if trouble.badge and trouble.is_in(self)]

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


def trouble_first(statuses: Iterable[QueueStatus], paused_tasks: Collection[str]) -> list[QueueRow]:
    """Then the overridden ones. Otherwise by name, so that a row moves only for a reason."""
    ranks = [*_TROUBLES, None]
    return sorted(
        (QueueRow(status, paused_tasks) for status in statuses),
        key=lambda row: (ranks.index(row.trouble), not row.status.override, row.status.name),
    )


def summary(rows: Sequence[QueueRow], paused_tasks: int) -> Summary:
    """Of rows that have trouble first."""
    troubles = Counter(trouble for row in rows if (trouble := row.trouble))
    queues = figures.counted(len(rows), "queue")
    if troubles:
        counts = ", ".join(f"{count:,} {trouble.words}" for trouble, count in troubles.items())
        need = f"need{'s' * (troubles.total() == 1)}"
        text = f"{troubles.total():,} of {queues} {need} attention: {counts}."
    else:
        text = f"{queues}, and none needs attention."
    if paused_tasks:
        text += f" {paused_tasks:,} {'task is' if paused_tasks == 1 else 'tasks are'} paused."
    if any(trouble.is_grave for trouble in troubles):
        return Summary(text, "saturated")
    return Summary(text, "soft" if troubles or paused_tasks else "ok")
