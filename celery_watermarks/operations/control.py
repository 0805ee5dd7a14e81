"""An operator's orders: overrides of limits and of throttles, and pauses of queues and of tasks.

They last until Redis loses its data. None of them writes the app's own limits to Redis, since its
settings may not be the fleet's.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from celery import Celery

from celery_watermarks import apps, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.facts import Override, ThrottleStatus
from celery_watermarks.limits import is_glob, parse_changes, parse_limits
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.producer.throttles import starts_a_second
from celery_watermarks.records import Allowance
from celery_watermarks.transport.naming import check_queue_name

Cleared = Literal["override", "pattern"]

_NUMBERS: dict[str, Callable[[str, object], float]] = {
    "rate": starts_a_second,
    "concurrency": values.count,
    "burst": partial(values.count, least=1),
}


def override(
    app: Celery, pattern: str, limits: Mapping[str, Any], seconds: float | timedelta
) -> Override:
    """Change some limits of the queues that match, for a time. `None` as a value lifts a mark.

    It replaces an earlier override of the same pattern. Those of other patterns stack, and where
    they give the same key the more exact pattern wins.
    """
    check_queue_name(pattern)
    where = f"the override of {pattern!r}"
    changes, lasting = parse_changes(where, limits), values.seconds("Its length", seconds, least=1)
    if not changes:
        raise ConfigurationError(f"Nothing is changed by {where}. Give a limit, such as hard.")
    if not is_glob(pattern):
        _check_against_configured(app, pattern, where, changes)
    stored = apps.link_of(app).store.catalog.override(pattern, changes, lasting)
    # Spreading it to many queues may outlast it.
    return stored.overrides.get(pattern) or Override(pattern, changes, stored.now)


def overrides(app: Celery) -> list[Override]:
    """Those in force, by pattern."""
    found = apps.link_of(app).store.catalog.read().overrides
    return [found[pattern] for pattern in sorted(found)]


def clear_override(app: Celery, pattern: str) -> Cleared | None:
    """Remove a pattern's override; failing that, its stored limits, unless this app sets them.

    Returns which it removed.
    """
    check_queue_name(pattern)
    store = apps.link_of(app).store
    stored = store.catalog.read()
    if pattern in stored.overrides:
        store.catalog.override(pattern, None, 0)
        return "override"
    if (pattern in stored.patterns or pattern in stored.declared) and not sets_limits(app, pattern):
        store.catalog.remove(pattern)
        return "pattern"
    return None


def sets_limits(app: Celery, pattern: str) -> bool:
    """Whether the app's settings give this very pattern limits."""
    patterns = apps.link_of(app).store.settings.patterns
    return bool(patterns.get(pattern) or apps.declared_limits_of(app, pattern))


def pause(app: Celery, queue: str) -> bool:
    """Consumers get control tasks only; sends are accepted as before. False if it was paused."""
    check_exists(app, queue)
    return apps.link_of(app).store.queues.set_paused(queue, True)


def resume(app: Celery, queue: str) -> bool:
    """False if it was not paused."""
    check_exists(app, queue)
    return apps.link_of(app).store.queues.set_paused(queue, False)


def pause_task(app: Celery, task: str) -> bool:
    """Its messages wait as blocked, in every queue, and the rest run. False if it was paused."""
    return apps.link_of(app).store.catalog.pause_task(_task_name(task), True)


def resume_task(app: Celery, task: str) -> bool:
    """False if it was not paused."""
    return apps.link_of(app).store.catalog.pause_task(_task_name(task), False)


def paused_tasks(app: Celery) -> dict[str, float]:
    """Each name, with the Unix time since when it has been paused."""
    return dict(sorted(apps.link_of(app).store.catalog.read().paused_tasks.items()))


def throttles(app: Celery, queue: str | None = None) -> list[ThrottleStatus]:
    """Those of one queue or of all, by queue and name."""
    store = apps.link_of(app).store
    queues = store.catalog.queues() if queue is None else [queue]
    return list(store.throttles.of(sorted(queues), store.catalog.read().now))


def override_throttle(
    app: Celery,
    name: str,
    numbers: Mapping[str, Any],
    seconds: float | timedelta,
    queue: str | None = None,
) -> list[str]:
    """Change a throttle's `rate`, `concurrency` or `burst` for a time, on one queue or on all.

    `None` as a value lifts that limit, and a concurrency of 0 stops its tasks. It replaces an
    earlier override. Returns the queues that have the throttle.
    """
    where, changes = f"the override of throttle {name!r}", dict[str, Any]()
    for key, value in numbers.items():
        values.check_known(where, key, _NUMBERS)
        default = Allowance._field_defaults[key]
        changes[key] = default if value is None else _NUMBERS[key](f"{key} in {where}", value)
    if not changes:
        raise ConfigurationError(f"Nothing is changed by {where}. Give a rate or a concurrency.")
    return _set_throttle(app, name, changes, values.seconds("Its length", seconds, least=1), queue)


def clear_throttle_override(app: Celery, name: str, queue: str | None = None) -> list[str]:
    """Returns the queues that have the throttle."""
    return _set_throttle(app, name, None, 0, queue)


def _set_throttle(
    app: Celery, name: str, changes: Mapping[str, Any] | None, seconds: float, queue: str | None
) -> list[str]:
    name, known = values.text("A throttle's name", name).strip(), throttles(app, queue)
    if not (queues := [one.queue for one in known if one.name == name]):
        close = difflib.get_close_matches(name, {one.name for one in known}, n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else "Start a worker that has its task."
        nowhere = "No queue has a" if queue is None else f"Queue {queue!r} has no"
        raise ConfigurationError(f"{nowhere} throttle {name!r}. {remedy}")
    return apps.link_of(app).store.throttles.override(queues, name, changes, seconds)


def _task_name(task: str) -> str:
    if not (name := values.text("A task's name", task).strip()):
        values.refuse("A task's name", task, "the name under which workers know it")
    return name


def _check_against_configured(
    app: Celery, queue: str, where: str, changes: Mapping[str, Any]
) -> None:
    """A soft mark or a ceiling that the hard mark would silently cut is a mistake."""
    stored = apps.link_of(app).store.catalog.read()
    configured = stored.configured(queue) if stored.epoch else apps.configured_limits(app, queue)
    hard_marks = {"hard": configured.hard, "hard_bytes": configured.hard_bytes}
    parse_limits(where, hard_marks | dict(changes))
