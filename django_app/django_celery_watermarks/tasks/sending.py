"""One `enqueue`: to the outbox inside a transaction, and otherwise straight to the queue."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import datetime, timezone
from functools import cache, partial
from typing import Any, Generic, ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from celery import uuid
from django.db import close_old_connections, connections, router
from django.tasks import DEFAULT_TASK_QUEUE_NAME, Task, TaskResult, signals
from django.tasks.backends.base import BaseTaskBackend

from celery_watermarks import ConfigurationError, apps
from django_celery_watermarks import conf, inbox
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.tasks import json_values, records, registry
from django_celery_watermarks.tasks.calls import Call
from django_celery_watermarks.tasks.progress import Progress, task_result

P = ParamSpec("P")
R = TypeVar("R")

_RECORDING_SECONDS = 2.0

NO_BROKER = "Set CELERY_BROKER_URL = 'watermarks://localhost:6379/0', with your Redis's address."


@cache
def _recorders(pid: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(4, "watermarks-record")


class Send(Generic[P, R]):
    def __init__(self, backend: BaseTaskBackend, task: Task[P, R], args: Any, kwargs: Any) -> None:
        backend.validate_task(task)
        self._backend = backend
        self._task = task
        self._call = call = Call.of(task, backend.alias, args, kwargs)
        self._app = conf.celery_app()
        self._runner = registry.celery_task(self._app, call.name)
        self._check_broker()
        self._options = self._celerys_options()

    def enqueue(self) -> TaskResult[P, R]:
        if written := self._write_if_in_transaction():
            return written
        return self._sent(self._runner.apply_async(**self._options))

    async def aenqueue(self) -> TaskResult[P, R]:
        # A transaction belongs to the thread of the caller's queries, and cannot be seen from here.
        if written := await sync_to_async(self._write_if_in_transaction)():
            return written
        sent = await self._runner.aapply_async(**self._options)
        task_id, loop = str(sent.id), asyncio.get_running_loop()
        # The task is stored. A caller that gave up on a frozen result backend would send it again.
        with records.best_effort(task_id):
            record = partial(copy_context().run, self._record_in_thread, task_id)
            recording = loop.run_in_executor(_recorders(os.getpid()), record)
            await asyncio.wait_for(recording, _RECORDING_SECONDS)
        return await sync_to_async(self._announce)(task_id)

    def _check_broker(self) -> None:
        if self._app.conf.task_always_eager:
            return
        if not self._app.conf.broker_write_url:
            raise ConfigurationError(f"Task {self._call.name!r} has no broker. {NO_BROKER}")
        if self._app.conf.task_protocol == 1:
            raise ConfigurationError(
                "django.tasks needs task_protocol = 2, since a worker reads a task's details from "
                "its headers. Change that setting."
            )
        if self._call.priority and not apps.uses_watermarks(self._app):
            raise ConfigurationError(
                "A priority needs a watermarks:// broker, and this one would ignore it, so task "
                f"{self._call.name!r} was not sent. Change the broker URL, or remove the priority."
            )

    def _celerys_options(self) -> dict[str, Any]:
        call = self._call
        options = {
            "args": json_values.escaped(call.args),
            "kwargs": {name: json_values.escaped(value) for name, value in call.kwargs.items()},
            "task_id": uuid(),
            # The option spares the sender a subscription to the result, which nobody will wait on.
            # The header, which is what a worker reads, has the result stored all the same.
            "ignore_result": True,
            "headers": {**call.headers(), "ignore_result": self._runner.ignore_result},
        }
        if apps.uses_watermarks(self._app):
            # Whatever `task_default_priority` says, or Django's -1 could go ahead of its 0.
            options["priority"] = 0
        is_default = call.queue_name == DEFAULT_TASK_QUEUE_NAME
        options["queue"] = None if is_default else call.queue_name
        if call.run_after is not None:
            options["eta"] = datetime.fromtimestamp(call.run_after, timezone.utc)
        return options

    def _write_if_in_transaction(self) -> TaskResult[P, R] | None:
        if (alias := self._database_in_transaction()) is None:
            return None
        task_id = self._options["task_id"]
        # The row is the only record until a worker starts. `root_id` is the column with an index.
        self._runner.apply_async(**self._options, outbox=True, using=alias, root_id=task_id)
        return self._announce(task_id)

    def _database_in_transaction(self) -> str | None:
        """The task's `using`, or else the usual database, or else any other that has an outbox."""
        open_ = [one.alias for one in connections.all(initialized_only=True) if one.in_atomic_block]
        if not open_:
            return None
        if self._runner.using is not None:
            return self._runner.using if self._runner.using in open_ else None
        usual = inbox.open_database.get() or router.db_for_write(OutboxMessage)
        return next((alias for alias in (usual, *conf.databases()) if alias in open_), None)

    def _sent(self, sent: Any) -> TaskResult[P, R]:
        """A send that was merged into another has that one's id."""
        self._record(task_id := str(sent.id))
        return self._announce(task_id)

    def _record(self, task_id: str) -> None:
        with records.best_effort(task_id):
            if kept := records.of(self._runner, task_id):
                kept.write_sent(self._call)

    def _record_in_thread(self, task_id: str) -> None:
        """The result backend may be a database, whose connection this thread must not keep."""
        self._record(task_id)
        close_old_connections()

    def _announce(self, task_id: str) -> TaskResult[P, R]:
        result = task_result(self._task, task_id, self._call, Progress())
        # A receiver's error is only logged. Raised, it would make accepted work look refused.
        signals.task_enqueued.send_robust(type(self._backend), task_result=result)
        return result
