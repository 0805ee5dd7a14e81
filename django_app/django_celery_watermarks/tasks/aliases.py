"""Finds the entries of the `TASKS` setting that name our backend."""

from __future__ import annotations

from contextlib import suppress

import django
from django.conf import settings
from django.utils.module_loading import import_string

BACKEND = "django_celery_watermarks.tasks.Backend"
DJANGO_HAS_TASKS = django.VERSION >= (6, 0)


def named() -> dict[str, str]:
    """The path of each alias's backend."""
    return {alias: one.get("BACKEND", "") for alias, one in getattr(settings, "TASKS", {}).items()}


def ours() -> list[str]:
    return [alias for alias, path in named().items() if _is_ours(path)] if DJANGO_HAS_TASKS else []


def _is_ours(path: str) -> bool:
    """A project may name a subclass. Django reports a backend that cannot be imported."""
    with suppress(ImportError, TypeError):
        return any(kind.__module__.startswith(__package__) for kind in import_string(path).__mro__)
    return False
