"""What one `enqueue` asked for, and how a Celery message carries that."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, TypeVar

from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, DEFAULT_TASK_QUEUE_NAME, Task
from django.utils import timezone

from celery_watermarks.transport.flow_headers import PRIORITY
from django_celery_watermarks.tasks import json_values

AnyTask = TypeVar("AnyTask", bound="Task[..., Any]")

HEADER = "django_task"
"""A dict with `at`, the time of the enqueue, and any of `backend`, `queue` and `after` that is not
Django's default. It is a header since retries and replays keep those."""


@dataclass(frozen=True)
class Call:
    """Times are seconds since the epoch."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    backend: str
    queue_name: str
    priority: int
    run_after: float | None
    enqueued_at: float | None

    @classmethod
    def of(cls, task: Task[..., Any], alias: str, args: Any, kwargs: Any) -> Call:
        return cls(
            task.module_path,
            json_values.plain(args),
            json_values.plain(kwargs),
            alias,
            task.queue_name,
            int(task.priority),
            _seconds(task.run_after) if task.run_after else None,
            time.time(),
        )

    @classmethod
    def received(
        cls, declared: Task[..., Any], headers: Mapping[str, Any], args: Any, kwargs: Any
    ) -> Call:
        """A message that was sent by name, as beat sends it, has no header of ours."""
        given = headers.get(HEADER)
        if not isinstance(given, dict):
            given = {"backend": declared.backend, "queue": declared.queue_name}
        return cls(
            declared.module_path,
            json_values.plain(json_values.unescaped(args or [])),
            json_values.plain(json_values.unescaped(kwargs or {})),
            _field(given, "backend", str, DEFAULT_TASK_BACKEND_ALIAS),
            _field(given, "queue", str, DEFAULT_TASK_QUEUE_NAME),
            _field(headers, PRIORITY, int, 0),
            _field(given, "after", float, None),
            _field(given, "at", float, None),
        )

    def headers(self) -> dict[str, Any]:
        own: dict[str, Any] = {"at": self.enqueued_at}
        if self.backend != DEFAULT_TASK_BACKEND_ALIAS:
            own["backend"] = self.backend
        if self.queue_name != DEFAULT_TASK_QUEUE_NAME:
            own["queue"] = self.queue_name
        if self.run_after is not None:
            own["after"] = self.run_after
        return {HEADER: own, PRIORITY: self.priority} if self.priority else {HEADER: own}


def copy_of(task: AnyTask, **changes: Any) -> AnyTask:
    """Unlike `Task.using`, it does not validate: accepted work outlives a change of `QUEUES`."""
    copy = object.__new__(type(task))
    for field in fields(task):
        object.__setattr__(copy, field.name, changes.get(field.name, getattr(task, field.name)))
    return copy


def _seconds(moment: datetime) -> float:
    """Without `USE_TZ`, Django's times are naive, and in `TIME_ZONE`."""
    if timezone.is_naive(moment):
        moment = timezone.make_aware(moment, timezone.get_default_timezone())
    return moment.timestamp()


def _field(source: Mapping[str, Any], name: str, kind: type, default: Any) -> Any:
    """Anyone can write a header, so a malformed field is skipped."""
    return value if type(value := source.get(name)) is kind else default
