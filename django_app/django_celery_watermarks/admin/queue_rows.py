"""A queue's status, as the page draws it."""

from __future__ import annotations

import time
from dataclasses import dataclass

from celery_watermarks.operations.queues import unattended
from celery_watermarks.records import QueueStatus
from django_celery_watermarks.text import storable_name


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
