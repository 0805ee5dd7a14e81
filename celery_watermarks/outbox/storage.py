"""Whatever keeps this process's outbox and inbox."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from celery import Celery, Task

from celery_watermarks.errors import ConfigurationError
from celery_watermarks.records import Outgoing

T = TypeVar("T")


class Run(NamedTuple):
    """One run of a `once=True` task."""

    task: Task
    key: str
    """Equal for every copy of the task, and for no other task."""
    root_id: str
    body: Callable[[], Any]
    has_retried: Callable[[], bool]
    """A body can ask for a retry and still return."""


class Backlog(NamedTuple):
    """The rows that are not yet published."""

    pending: int
    paced: int
    """How many of them wait for room in a queue."""
    oldest_age: float
    """Of the others, in seconds; 0 if there is none."""


class Storage(Protocol):
    """`using` names a database, or is None for the usual one."""

    def write(self, app: Celery, messages: Sequence[Outgoing], using: str | None) -> None:
        """In the caller's transaction."""

    def spill(self, app: Celery, messages: Sequence[Outgoing], using: str | None) -> None:
        """As paced rows, or raise `QueueSaturated`."""

    def deliver_on_commit(
        self, app: Celery, messages: Sequence[Outgoing], using: str | None
    ) -> None:
        """Publish rows that were just written as soon as they commit, ahead of the relay."""

    def on_commit(self, action: Callable[[], object], using: str | None) -> None: ...

    async def outside_event_loop(self, action: Callable[[], T]) -> T: ...

    def run_once(self, run: Run) -> Any:
        """What the body returns now, or what it returned the first time."""

    def backlog(self, app: Celery) -> Backlog | None:
        """None if the outbox feeds another app."""

    def pending(self, using: str | None) -> list[Outgoing]:
        """What has not been delivered, oldest first. For users' tests, as is `drain`."""

    def drain(self, app: Celery, using: str | None) -> int:
        """Relay in this thread and this transaction. Returns how many rows were delivered."""

    def release_connections(self) -> None:
        """For a thread that is about to end."""


_storage: Storage | None = None


def use_storage(storage: Storage) -> None:
    global _storage
    _storage = storage


def current() -> Storage | None:
    return _storage


def is_present() -> bool:
    return _storage is not None


def needed_for(option: str) -> Storage:
    if _storage is None:
        raise ConfigurationError(
            f"{option} needs an outbox, and this app has none. Add 'django_celery_watermarks' to "
            "Django's INSTALLED_APPS, or do without it."
        )
    return _storage
