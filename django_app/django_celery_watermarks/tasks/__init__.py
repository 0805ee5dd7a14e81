"""A backend for Django's own `django.tasks`, whose tasks then run on Celery workers.

`registry` gives each declared function a Celery task, `sending` enqueues a call of one, and
`running` runs it. `records` keeps what they know in the result backend, for `results` to read.

Celery imports this package in any project, as it does each app's `tasks`. So whatever needs
Django 6 loads on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_celery_watermarks.tasks.task_options import options

if TYPE_CHECKING:
    from django_celery_watermarks.tasks.backend import Backend

__all__ = ["Backend", "options"]


def __getattr__(name: str) -> Any:
    if name != "Backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.backend").Backend
