"""A queue's past: by the minute for a day, and by the hour for a week."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta

from celery import Celery

from celery_watermarks import apps, values
from celery_watermarks.facts import History
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.store.facts.history import read


def history(app: Celery, queue: str, seconds: float | timedelta = 3600) -> History:
    """The last so many seconds: in minutes for up to a day, and in hours for up to a week.

    It has no points if the queue has never been used.
    """
    check_exists(app, queue)
    length = values.seconds("A history's length", seconds, least=1)
    return read(apps.link_of(app).store.session, queue, length)


def histories(app: Celery, queues: Iterable[str], seconds: float) -> dict[str, History]:
    """The same, for queues that are known to exist."""
    return {queue: read(apps.link_of(app).store.session, queue, seconds) for queue in queues}
