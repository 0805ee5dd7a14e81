"""Finds every task that the project declares, before a message or a result names one."""

from __future__ import annotations

import sys
from contextlib import suppress
from importlib import import_module

from celery import Celery
from django.tasks import Task
from django.tasks.exceptions import InvalidTask
from django.utils.module_loading import autodiscover_modules

from django_celery_watermarks.tasks import registry


def import_all(app: Celery) -> None:
    """Imports each installed app's `tasks`, and the modules that Celery's settings name."""
    autodiscover_modules("tasks")
    for name in app.loader.default_modules:
        import_module(name)
    _declare_tasks_of_other_backends()
    registry.register_all(app)


def _declare_tasks_of_other_backends() -> None:
    """Django tells only a task's own backend of it, and `using(backend=...)` may send it to us."""
    for module in list(sys.modules.values()):
        # Not `vars` or `isinstance`, which would make a lazy module or object load itself.
        with suppress(AttributeError):
            for value in list(object.__getattribute__(module, "__dict__").values()):
                if issubclass(type(value), Task) and value.module_path not in registry.declared:
                    with suppress(InvalidTask):
                        registry.declare(value)
