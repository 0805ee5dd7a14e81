"""Clears up after other packages, which take every send for granted, when one is not stored.

A package that this process has not imported has left nothing, so none is imported here.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from traceback import walk_stack
from typing import Any

from celery import current_app

from celery_watermarks.errors import DuplicateSend

logger = logging.getLogger("celery_watermarks")


def end_opentelemetry_span(task_fields: Mapping[str, Any], cause: Exception) -> None:
    """It would never be reported, and all that this thread traces later would be its child."""
    if not (spans := sys.modules.get("opentelemetry.instrumentation.celery.utils")):
        return
    try:
        task, task_id = current_app.tasks.get(task_fields.get("task")), task_fields.get("id")
        if found := spans.retrieve_context(task, task_id, is_publish=True):
            spans.detach_context(task, task_id, is_publish=True)
            failure = (None, None) if isinstance(cause, DuplicateSend) else (type(cause), cause)
            found[1].__exit__(*failure, None)
    except Exception as error:
        logger.warning("Could not end OpenTelemetry's span after a refusal: %r", error)


def lock_taken_for(task: Any) -> Callable[[], None] | None:
    """What frees the lock that celery-once or celery-singleton took for the send under way.

    Left in place, it would have the next try of that send dropped as a duplicate. They keep it
    in a local variable of a frame above this one.
    """
    if "celery_once" not in sys.modules and "celery_singleton" not in sys.modules:
        return None
    for frame, _ in walk_stack(None):
        if frame.f_globals.get("__name__") in ("celery_once.tasks", "celery_singleton.singleton"):
            owner, key, lock = map(frame.f_locals.get, ("self", "key", "lock"))
            if owner is task and (key or lock):
                return partial(_unlock, task, key, lock)
    return None


def _unlock(task: Any, once_key: str | None, singleton_lock: str | None) -> None:
    try:
        if once_key:
            task.once_backend.clear_lock(once_key)
        else:
            task.unlock(singleton_lock)
    except Exception as error:
        logger.warning("Could not free the lock of task %r after a refusal: %r", task.name, error)


def delete_chord_counters(backend: Any, group_ids: Collection[str]) -> None:
    """django-celery-results deletes a chord's counter only when its last member ends."""
    database = sys.modules.get("django_celery_results.backends.database")
    if group_ids and database and isinstance(backend, database.DatabaseBackend):
        database.ChordCounter.objects.filter(group_id__in=list(group_ids)).delete()
