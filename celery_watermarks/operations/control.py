"""An operator's orders: overrides of limits, and pauses. They last until Redis loses its data.

None of them writes the app's own limits to Redis, since its settings may not be the fleet's.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

from celery import Celery

from celery_watermarks import apps, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.limits import is_glob, parse_changes, parse_limits
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.records import Override
from celery_watermarks.transport.naming import check_queue_name

Cleared = Literal["override", "pattern"]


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


def _check_against_configured(
    app: Celery, queue: str, where: str, changes: Mapping[str, Any]
) -> None:
    """A soft mark or a ceiling that the hard mark would silently cut is a mistake."""
    stored = apps.link_of(app).store.catalog.read()
    configured = stored.configured(queue) if stored.epoch else apps.configured_limits(app, queue)
    hard_marks = {"hard": configured.hard, "hard_bytes": configured.hard_bytes}
    parse_limits(where, hard_marks | dict(changes))
