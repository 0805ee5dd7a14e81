"""Connects the backend to Celery, in a project whose `TASKS` names it."""

from __future__ import annotations

import logging
from importlib import import_module
from typing import Any

from celery import Celery, _state, signals
from django.conf import settings

from celery_watermarks.compat import bodies
from celery_watermarks.dead_letters.replaying import letter_replayed
from django_celery_watermarks import conf
from django_celery_watermarks.tasks import discovery, queues, registry, results, running

logger = logging.getLogger("celery_watermarks")

READY_MADE_APP = "django_celery_watermarks.celery"


def install() -> None:
    # Not through `conf`, which raises for a mistake that the system checks should report.
    if "CELERY_APP" not in getattr(settings, "WATERMARKS", ()) and not projects_apps():
        import_module(READY_MADE_APP)
    _state.connect_on_app_finalize(registry.register_all)
    # Only the first comes before a worker chooses its queues, and only the second in a worker that
    # a test embeds.
    signals.celeryd_init.connect(_before_queues)
    signals.worker_init.connect(_before_start)
    signals.task_postrun.connect(running.after_any_task)
    letter_replayed.connect(results.note_replay)


def projects_apps() -> list[Celery]:
    """Without the app that Celery makes up when it is asked for the current one, and has none."""
    return [app for app in _state._get_active_apps() if app.main != "default" or app.fixups]


def _before_queues(instance: Any, **_: Any) -> None:
    _before_start(instance)
    if conf.owns_outbox(instance.app):
        queues.consume_by_default(instance.app)


def _before_start(sender: Any, **_: Any) -> None:
    try:
        discovery.import_all(sender.app)
    except Exception as error:
        # Celery would only log an error from a receiver, and the worker would lack those tasks.
        logger.exception("A module of tasks cannot be imported.")
        raise SystemExit(f"The worker cannot load the project's tasks: {error!r}") from error
    # The core has done this already in an embedded worker, for the tasks that it then had.
    bodies.mark_bodies(sender.app)
