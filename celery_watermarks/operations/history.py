"""A queue's past: by the minute for a day, and by the hour for a week."""

from __future__ import annotations

from datetime import timedelta

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.records import History


def history(app: Celery, queue: str, seconds: float | timedelta = 3600) -> History:
    """The last so many seconds: in minutes for up to a day, and in hours for up to a week.

    It has no points if the queue has never been used.
    """
    check_exists(app, queue)
    return History(queue, 60, apps.link_of(app).store.catalog.read().now)
