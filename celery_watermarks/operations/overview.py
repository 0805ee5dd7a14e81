"""The queues, with the throttles and the paused tasks that hold their work back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.facts import QueueStatus, ThrottleStatus
from celery_watermarks.operations.queues import describe


@dataclass(frozen=True)
class Overview:
    queues: list[QueueStatus]
    throttles: list[ThrottleStatus]
    paused_tasks: dict[str, float]
    """Since when each has been, as a Unix time."""


def overview(app: Celery, queues: Sequence[str] | None = None) -> Overview:
    """By default of every queue."""
    statuses, store = describe(app, queues), apps.link_of(app).store
    catalog = store.catalog.read()
    throttles = store.throttles.of([status.name for status in statuses], catalog.now)
    return Overview(statuses, list(throttles), dict(sorted(catalog.paused_tasks.items())))
