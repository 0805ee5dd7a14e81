"""What the buttons of the page of queues do. Each returns its outcome, for the page and the log."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from typing import Any

from celery import Celery

from celery_watermarks import ConfigurationError, apps, units
from celery_watermarks.operations import control
from celery_watermarks.records import QueueStatus
from django_celery_watermarks.admin.override_form import exact_size
from django_celery_watermarks.admin.queue_rows import QueueRow


class NothingToDo(ConfigurationError):
    """It is so already, as after a double click."""


def pause(app: Celery, status: QueueStatus, given: Mapping[str, Any]) -> str:
    if not control.pause(app, status.name):
        raise NothingToDo("It is paused.")
    return "Paused. Sends are still accepted, and only control tasks run."


def resume(app: Celery, status: QueueStatus, given: Mapping[str, Any]) -> str:
    if not control.resume(app, status.name):
        raise NothingToDo("It is not paused.")
    return "Resumed."


def end_override(app: Celery, status: QueueStatus, given: Mapping[str, Any]) -> str:
    """Only the one that the page showed: another may lie beneath it, or have replaced it."""
    if not status.override or given.get("override") != QueueRow(status).override_key:
        raise NothingToDo("That override has already ended.")
    # Not `clear_override`, which removes the pattern's stored limits if it finds no override.
    apps.link_of(app).store.catalog.override(status.override.pattern, None, 0)
    return f"Ended the override of {status.override.pattern!r}."


def override(app: Celery, status: QueueStatus, given: Mapping[str, Any]) -> str:
    soft, hard, size = given["soft"], given["hard"], given["hard_bytes"]
    pattern, earlier = glob.escape(status.name), status.override
    kept = earlier.limits if earlier and earlier.pattern == pattern else {}
    marks = {"soft": soft, "hard": hard, "hard_bytes": size}
    control.override(app, pattern, {**kept, **marks}, given["lasts"])
    shown = (
        "no soft mark" if soft is None else f"soft mark {soft:,}",
        "no hard mark" if hard is None else f"hard mark {hard:,}",
        "any size" if size is None else f"at most {exact_size(size)}",
    )
    return f"Overrode the marks for {units.duration(given['lasts'])}: {', '.join(shown)}."
