"""An archive keeps an app's dead letters outside Redis. The Django app's table is one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from celery import Celery

from celery_watermarks.errors import WatermarksError
from celery_watermarks.records import Letter


class ArchiveUnavailable(WatermarksError):
    """The archive cannot be read or written for now. New letters wait in Redis."""


@dataclass(frozen=True)
class Selection:
    """The dead letters that meet every condition that is given. With none, all of them."""

    ids: Sequence[str] = ()
    """Each is a letter's id or a task's."""
    tasks: Sequence[str] = ()
    queues: Sequence[str] = ()
    reasons: Sequence[str] = ()
    exceptions: Sequence[str] = ()
    """The names of their classes."""
    since: float | None = None
    until: float | None = None
    tenants: Sequence[str] = ()
    """An empty name stands for the letters that have no tenant."""
    text: str = ""
    """As `dead_letters/searching.py` defines a search."""


class Archive(Protocol):
    def add(self, letters: Sequence[Letter]) -> None:
        """Letters that nothing else holds. If it cannot write them now, it keeps trying."""

    def take_over(self, letters: Sequence[Letter], still_held: Callable[[], set[str]]) -> None:
        """Letters that Redis holds; durably, before it returns. One that it has changes nothing.

        It takes only the ids that `still_held` gives while no removal can happen, so that a slow
        caller does not bring back a letter that has been moved and replayed since.
        """

    def select(self, selection: Selection) -> Iterator[Letter]:
        """Oldest first, a page at a time, so that letters may be removed meanwhile."""

    def counts(self) -> dict[str, int]:
        """By queue."""

    def pin(self, queue: str, targets: Mapping[str, str]) -> dict[str, str]:
        """Fix where each letter is replayed to, unless that is fixed. An empty target unpins it.

        Returns the target of each letter that it still has.
        """

    def holding(self, queue: str, ids: Sequence[str]) -> AbstractContextManager[list[str]]:
        """Keep other replays off these letters. Gives those that it still has."""

    def remove(self, queue: str, ids: Sequence[str]) -> int:
        """Returns how many this call removed."""


_find: Callable[[Celery], Archive | None] | None = None


def use(find: Callable[[Celery], Archive | None]) -> None:
    global _find
    _find = find


def of(app: Celery) -> Archive | None:
    return _find(app) if _find else None
