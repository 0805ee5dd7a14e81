"""System checks. None of them connects to a broker or a database."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from celery import Celery, Task, _state
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.db import router

from celery_watermarks import ConfigurationError, WatermarkTask
from celery_watermarks.outbox import check_broker_settings, refusing_queue_of
from django_celery_watermarks import conf
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.tasks import aliases

_SKIP_CHECKS = "CELERY_SKIP_CHECKS"
_USE_OUR_BASE = (
    "Use base=WatermarkTask, or make that the default with "
    "Celery(..., task_cls='celery_watermarks:WatermarkTask')."
)


def check_project(**_: Any) -> list[CheckMessage]:
    try:
        app = conf.celery_app()
    except ConfigurationError as error:
        return [Error(str(error), id="watermarks.E001")]
    problems = [*_check_outbox(), *_check_app(app), *_check_django_version()]
    try:
        check_broker_settings(app)
        problems += _import_tasks(app)
        if aliases.ours():
            from django_celery_watermarks.tasks.checks import check_backend

            problems += check_backend(app)
        tasks = [task for name, task in sorted(app.tasks.items()) if not name.startswith("celery.")]
        problems += (problem for task in tasks for problem in _check_task(task))
        problems += _check_plain_tasks(app, tasks)
    except ConfigurationError as error:
        problems.append(Error(str(error), id="watermarks.E002"))
    return problems


def _check_outbox() -> Iterator[CheckMessage]:
    try:
        conf.check_is_shared()
    except ConfigurationError as error:
        yield Error(str(error), id="watermarks.E006")
        return
    if (usual := router.db_for_write(OutboxMessage)) not in conf.databases():
        yield Warning(
            f"Database {usual!r} has no outbox, so delay_on_commit fails without `using`.",
            hint="Add it to WATERMARKS['DATABASES'], or route the app's models to another.",
            id="watermarks.W001",
        )
    options = conf.options()
    if options.keep_inbox_seconds < options.keep_delivered_seconds:
        yield Warning(
            "Inbox entries are kept for less time than delivered outbox rows, so a re-send may "
            "run a once=True task again if another task sent it.",
            hint="Raise WATERMARKS['KEEP_INBOX_SECONDS'].",
            id="watermarks.W002",
        )


def _check_app(app: Celery) -> Iterator[CheckMessage]:
    url = getattr(settings, "CELERY_BROKER_URL", None)
    if url and not app.conf.broker_write_url:
        yield Error(
            f"CELERY_BROKER_URL is set, but Celery app {app.main!r} does not read it.",
            hint="Call app.config_from_object('django.conf:settings', namespace='CELERY'), and "
            "import the app in the project's __init__.py or name it in WATERMARKS['CELERY_APP'].",
            id="watermarks.E003",
        )
    brokers = {str(u) for each in _state._get_active_apps() if (u := each.conf.broker_write_url)}
    if len(brokers) > 1 and conf.options().celery_app is None:
        yield Warning(
            "There are Celery apps with different brokers, and a worker of any of them would "
            "relay the outbox to its own.",
            hint="Name the one that it feeds in WATERMARKS['CELERY_APP'].",
            id="watermarks.W003",
        )


def _check_django_version() -> Iterator[CheckMessage]:
    if not aliases.DJANGO_HAS_TASKS and aliases.BACKEND in aliases.named().values():
        yield Warning(
            "TASKS names a backend for django.tasks, which this Django does not have.",
            hint="Upgrade to Django 6, or use Celery's @shared_task.",
            id="watermarks.W011",
        )


def _import_tasks(app: Celery) -> Iterator[CheckMessage]:
    # Celery would run the system checks first, this one included.
    before = os.environ.get(_SKIP_CHECKS)
    os.environ[_SKIP_CHECKS] = "1"
    try:
        app.loader.import_default_modules()
        if aliases.ours():
            from django_celery_watermarks.tasks import discovery

            discovery.import_all(app)
    except ConfigurationError:
        raise
    except Exception as error:
        # No error, since a module that needs its tables must not keep `migrate` from making them.
        yield Warning(f"Some tasks are not checked: {error!r}", id="watermarks.W006")
    finally:
        if before is None:
            del os.environ[_SKIP_CHECKS]
        else:
            os.environ[_SKIP_CHECKS] = before


def _check_task(task: Task) -> Iterator[CheckMessage]:
    ours = isinstance(task, WatermarkTask)
    if getattr(task, "once", None) is True and not (ours and task.has_inbox):
        yield Error(
            f"Task {task.name!r} has once=True, which has no effect there.",
            hint="Set it in the task's decorator or class." if ours else _USE_OUR_BASE,
            id="watermarks.E004",
        )
    if ours and task.using is not None and task.using not in conf.databases():
        yield Error(
            f"Task {task.name!r} has using={task.using!r}, and that database has no outbox.",
            hint=f"Choose from {list(conf.databases())}.",
            id="watermarks.E005",
        )
    if ours and not _keeps_both_bases(task):
        yield Error(
            f"Task {task.name!r} needs WatermarkTask and then TenantTask as its bases. Otherwise "
            "it runs in the public schema, or its delay_on_commit skips the outbox.",
            hint="Define `class Task(WatermarkTask, TenantTask)`, and use it as task_cls or base.",
            id="watermarks.E007",
        )
    if ours and task.has_inbox and not (task.acks_late and task.reject_on_worker_lost):
        yield Warning(
            f"Task {task.name!r} has once=True, but is not run again if its worker dies.",
            hint="Give it acks_late=True and reject_on_worker_lost=True.",
            id="watermarks.W004",
        )


def _keeps_both_bases(task: Task) -> bool:
    """False only in an app of tenant-schemas-celery, which switches schemas for its own base."""
    if not any(kind.__module__ == "tenant_schemas_celery.app" for kind in type(task.app).__mro__):
        return True
    bases = type(task).__mro__
    after_ours = bases[bases.index(WatermarkTask) :]
    return any(kind.__module__ == "tenant_schemas_celery.task" for kind in after_ours)


def _check_plain_tasks(app: Celery, tasks: Sequence[Task]) -> Iterator[CheckMessage]:
    exposed: dict[str, list[str]] = {}
    for task in tasks:
        if not isinstance(task, WatermarkTask) and (queue := refusing_queue_of(app, task)):
            exposed.setdefault(queue, []).append(task.name)
    for queue, names in exposed.items():
        yield Warning(
            f"Queue {queue!r} has a hard mark, so the delay_on_commit of a plain task can be "
            f"refused after the commit, and be lost: {', '.join(names)}.",
            hint=_USE_OUR_BASE,
            id="watermarks.W005",
        )
