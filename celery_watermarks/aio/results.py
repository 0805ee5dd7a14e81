"""Keeps an async send, and the collection of its result, away from a Redis result backend.

Celery subscribes to a result as it sends the task, and unsubscribes when the result is collected,
which would be on the loop. Here a result subscribes only once somebody waits for it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from celery import Celery
from celery.backends.redis import RedisBackend
from celery.result import ResultSet

from celery_watermarks.aio import threads

is_building: ContextVar[bool] = ContextVar("is_building", default=False)
"""Whether Celery is building the messages of an async send."""

_SUBSCRIBED_WITH = "_watermarks_subscribed_with"


class LazyBackend:
    """Stands for the backend of whichever thread uses it, since Celery's is not for sharing."""

    def __init__(self, backend_of_thread: Callable[[], Any]) -> None:
        self._backend = backend_of_thread

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend(), name)

    def __reduce__(self) -> Any:
        return self._backend().__reduce__()

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__reduce__()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._backend())

    def on_task_call(self, producer: Any, task_id: str) -> None:
        pass

    def add_pending_result(self, result: Any, weak: bool = False, **options: Any) -> Any:
        """Celery calls this before a wait, and also for each member of a group that it builds."""
        return result if is_building.get() else self.subscribe(result, weak, **options)

    def wait_for_pending(self, result: Any, **options: Any) -> Any:
        if is_building.get():
            # A signal handler is waiting.
            self.subscribe(result, weak=False)
        return self._backend().wait_for_pending(result, **options)

    def subscribe(self, result: Any, weak: bool, **options: Any) -> Any:
        backend = self._backend()
        vars(result).setdefault(_SUBSCRIBED_WITH, set()).add(backend)
        return backend.add_pending_result(result, weak=weak, **options)

    def remove_pending_result(self, result: Any) -> Any:
        for backend in vars(result).pop(_SUBSCRIBED_WITH, ()):
            if loop := asyncio._get_running_loop():
                # By way of the loop, since the collector may have interrupted the pool's own code.
                remove = partial(backend.remove_pending_result, result)
                loop.call_soon_threadsafe(threads.for_workflows.put, remove)
            else:
                backend.remove_pending_result(result)
        return result


def backend_in_use(backend_of: Callable[[Celery], Any], app: Celery) -> Any:
    """Stands in for `Celery.backend`."""
    backend = backend_of(app)
    if not (is_building.get() and isinstance(backend, RedisBackend)):
        return backend
    of_app = vars(app)
    return of_app.get("_watermarks_lazy_backend") or of_app.setdefault(
        "_watermarks_lazy_backend", LazyBackend(partial(backend_of, app))
    )


def subscribe_members(
    original: Callable[..., Any], results: ResultSet, /, *args: Any, **options: Any
) -> Any:
    """Celery's wait for a group relies on its members having subscribed as they were sent."""
    _subscribe(results)
    return original(results, *args, **options)


def _subscribe(results: ResultSet) -> None:
    for member in results.results:
        if isinstance(member, ResultSet):
            _subscribe(member)
        elif type(member.backend) is LazyBackend and not member._cache:
            member.backend.subscribe(member, weak=True)
