"""What an operator can order of a queue. Each returns its outcome, for the page and the log."""

from __future__ import annotations

import glob
import time
from collections.abc import Mapping
from typing import Any

from celery import Celery

from celery_watermarks import ConfigurationError, apps, units
from celery_watermarks.facts import QueueStatus, ThrottleStatus
from celery_watermarks.operations import control
from celery_watermarks.records import Allowance
from django_celery_watermarks.admin import limit_words
from django_celery_watermarks.admin.override_forms import OverrideForm
from django_celery_watermarks.admin.queue_rows import QueueRow
from django_celery_watermarks.text import storable_name

# The form's other limits go on following the settings, unless the operator changes them.
_ALWAYS_OVERRIDDEN = ("soft", "hard", "hard_bytes")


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
    pattern, earlier = glob.escape(status.name), status.override
    kept = earlier.limits if earlier and earlier.pattern == pattern else {}
    marks = {
        key: given[key]
        for key, now in OverrideForm.limits_of(status).items()
        if key in _ALWAYS_OVERRIDDEN or key in kept or given[key] != now
    }
    limits = {**kept, **marks}
    if earlier and limits == kept and _ends_alike(earlier.ends_at, given["lasts"]):
        raise NothingToDo("That override is in force.")
    control.override(app, pattern, limits, given["lasts"])
    return (
        f"Overrode the marks for {units.duration(given['lasts'])}: {limit_words.of_queue(marks)}."
    )


def override_throttle(app: Celery, status: QueueStatus, given: Mapping[str, Any]) -> str:
    throttle = throttle_of(app, status.name, given["throttle"])
    wanted = Allowance(given["rate"], given["concurrency"], given["burst"] or 1)
    if wanted == throttle.allowance and _ends_alike(throttle.override_ends_at, given["lasts"]):
        raise NothingToDo("That override is in force.")
    control.override_throttle(app, throttle.name, wanted._asdict(), given["lasts"], status.name)
    lasts, numbers = units.duration(given["lasts"]), limit_words.of_throttle(wanted)
    return f"Overrode throttle {throttle.name!r} for {lasts}: {numbers}."


def end_throttle_override(app: Celery, status: QueueStatus, given: Mapping[str, Any]) -> str:
    """Only the one that the page showed."""
    throttle = throttle_of(app, status.name, given.get("throttle", ""))
    if not throttle.override_ends_at or given.get("override") != f"{throttle.override_ends_at:.3f}":
        raise NothingToDo("That override has already ended.")
    control.clear_throttle_override(app, throttle.name, status.name)
    return f"Ended the override of throttle {throttle.name!r}."


def throttle_of(app: Celery, queue: str, key: str) -> ThrottleStatus:
    for throttle in control.throttles(app, queue):
        if storable_name(throttle.name) == key:
            return throttle
    raise ConfigurationError(f"Queue {queue!r} has no throttle {key!r}. Its page lists them.")


def _ends_alike(ends_at: float | None, lasts: float) -> bool:
    """Whether an override of this length was made a moment ago."""
    return ends_at is not None and abs(time.time() + lasts - ends_at) < min(lasts / 10, 5)
