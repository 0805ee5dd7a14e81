"""The class that `TASKS` names.

Django makes one as soon as it meets `@task`, which may be before models can be imported. So the
modules that need models are imported by the methods that use them.
"""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.tasks import Task, TaskResult
from django.tasks.backends.base import BaseTaskBackend

from celery_watermarks import ConfigurationError
from django_celery_watermarks.tasks import records, registry
from django_celery_watermarks.tasks.task_options import options

if TYPE_CHECKING:
    _Task = Task[..., Any]
else:
    _Task = Task

P = ParamSpec("P")
R = TypeVar("R")

_APP = "django_celery_watermarks"
_NOT_INSTALLED = f"The task backend needs its app. Add {_APP!r} to INSTALLED_APPS."
_DJANGOS_FIELDS = frozenset(field.name for field in fields(Task))


class TaskWithOptions(_Task):
    """Takes the extra keywords of `@task(...)`, which Django passes on from 6.1."""

    __slots__ = ()

    def __init__(self, **given: Any) -> None:
        if extra := {name: given.pop(name) for name in given.keys() - _DJANGOS_FIELDS}:
            options(**extra)(given["func"])
        super().__init__(**given)


class Backend(BaseTaskBackend):
    task_class = TaskWithOptions

    supports_async_task = True
    supports_defer = True
    supports_priority = True

    @property
    def supports_get_result(self) -> bool:  # type: ignore[override]
        _require_app()
        from django_celery_watermarks import conf

        return records.can_be_kept(conf.celery_app())

    def validate_task(self, task: Task[..., Any]) -> None:
        """Django calls this for each task that is declared, which is how we learn of it."""
        super().validate_task(task)
        registry.declare(task)

    def enqueue(self, task: Task[P, R], args: Any, kwargs: Any) -> TaskResult[P, R]:
        _require_app()
        from django_celery_watermarks.tasks.sending import Send

        return Send(self, task, args, kwargs).enqueue()

    async def aenqueue(self, task: Task[P, R], args: Any, kwargs: Any) -> TaskResult[P, R]:
        _require_app()
        from django_celery_watermarks.tasks.sending import Send

        return await Send(self, task, args, kwargs).aenqueue()

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        _require_app()
        from django_celery_watermarks.tasks import results

        return results.find(str(result_id))

    def check(self, **_: Any) -> list[CheckMessage]:
        """The app runs the other checks."""
        return [] if apps.is_installed(_APP) else [Error(_NOT_INSTALLED, id="watermarks.E008")]


def _require_app() -> None:
    if not apps.is_installed(_APP):
        raise ConfigurationError(_NOT_INSTALLED)
