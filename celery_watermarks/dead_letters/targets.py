"""Warns of a replay to a queue in which the letters would only sit."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.errors import WatermarksError
from celery_watermarks.facts import QueueStatus
from celery_watermarks.limits import MAILBOX_PREFIX

_MOST_CHECKED = 20


def warnings_about(app: Celery, queues: Iterable[str]) -> list[str]:
    """None if the broker cannot be read: the replay itself will say so."""
    # A mailbox's readers come and go.
    names = [name for name in dict.fromkeys(queues) if not name.startswith(MAILBOX_PREFIX)]
    known = list(apps.configured_queues(app))
    if not apps.uses_watermarks(app):
        return [
            f"The app's settings name no queue {name!r}, so perhaps nothing consumes it."
            + _suggestion(name, known)
            for name in names[:_MOST_CHECKED]
            if name not in known
        ]
    try:
        store = apps.link_of(app).store
        known += store.catalog.queues()
        found = store.queues.survey(names[:_MOST_CHECKED], apps.limits_when_new(app))
        return [warning for status, _ in found if (warning := _warning(status, known))]
    except WatermarksError:
        return []


def _warning(queue: QueueStatus, known: Sequence[str]) -> str:
    if queue.paused:
        return f"Queue {queue.name!r} is paused, so they will not run until it is resumed."
    if queue.consumers:
        return ""
    warning = f"Nothing consumes queue {queue.name!r}, so they will not run until a worker does."
    return warning + ("" if queue.name in known else _suggestion(queue.name, known))


def _suggestion(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
