"""System checks for a project whose `TASKS` names our backend."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from celery import Celery
from django.core.checks import CheckMessage, Error, Warning
from django.tasks import task_backends

from celery_watermarks import apps
from django_celery_watermarks import conf
from django_celery_watermarks.tasks import aliases, installation, queues, records, results, sending


def check_backend(app: Celery) -> Iterator[CheckMessage]:
    for alias in aliases.ours():
        if task_backends[alias].options:
            yield Error(
                f"TASKS[{alias!r}] has OPTIONS, and this backend reads none.",
                hint="Marks go in CELERY_BROKER_TRANSPORT_OPTIONS, and a task's in @options.",
                id="watermarks.E010",
            )
    yield from _check_app()
    if not app.conf.task_always_eager:
        yield from _check_broker(app)
        yield from _check_results(app)
        yield from _check_queues(app)


def _check_app() -> Iterator[CheckMessage]:
    has_two = installation.READY_MADE_APP in sys.modules and len(installation.projects_apps()) > 1
    if has_two and conf.options().celery_app is None:
        yield Warning(
            "The project's own Celery app is loaded too late, so django.tasks may use another.",
            hint="Import it in the project's __init__.py, or name it in WATERMARKS['CELERY_APP'].",
            id="watermarks.W010",
        )


def _check_broker(app: Celery) -> Iterator[CheckMessage]:
    if not app.conf.broker_write_url:
        yield Error(
            f"Celery app {app.main!r} has no broker, so django.tasks can enqueue nothing.",
            hint=sending.NO_BROKER,
            id="watermarks.E009",
        )
    elif not apps.uses_watermarks(app):
        yield Warning(
            "The broker is not watermarks://, so a Django task with a priority is refused, and "
            "one that is running is lost if its worker dies.",
            hint=sending.NO_BROKER,
            id="watermarks.W007",
        )


def _check_results(app: Celery) -> Iterator[CheckMessage]:
    try:
        cause = "" if records.can_be_kept(app) else "No result backend stores results"
    except Exception as error:
        cause = f"The result backend cannot be loaded ({error})"
    if cause:
        yield Warning(
            f"{cause}, so get_result and refresh raise, and context.attempt may count too few.",
            hint=results.NO_RESULTS,
            id="watermarks.W008",
        )


def _check_queues(app: Celery) -> Iterator[CheckMessage]:
    listed = app.conf.task_queues or ()
    known = {getattr(queue, "name", queue) for queue in listed}
    if listed and (missing := [name for name in queues.named() if name not in known]):
        yield Warning(
            f"CELERY_TASK_QUEUES lacks {', '.join(missing)}, which django.tasks may send to. A "
            "worker without -Q would leave those tasks waiting.",
            hint="Add them there, or remove them from QUEUES in TASKS.",
            id="watermarks.W009",
        )
