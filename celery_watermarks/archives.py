"""An archive keeps an app's dead letters outside Redis. The Django app's table is one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol
from weakref import WeakKeyDictionary

from celery import Celery

from celery_watermarks.records import Letter


@dataclass(frozen=True)
class Selection:
    """The dead letters that meet every condition that is given. With none, all of them."""

    ids: Sequence[str] = ()
    """Each is a letter's id or a task's."""
    tasks: Sequence[str] = ()
    queues: Sequence[str] = ()
    reasons: Sequence[str] = ()
    since: float | None = None
    until: float | None = None


class Archive(Protocol):
    def add(self, letters: Sequence[Letter]) -> None:
        """Durably, before it returns. A letter that it already has changes nothing."""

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

    def remove(
        self, queue: str, ids: Sequence[str], fate: Literal["replayed", "discarded"]
    ) -> list[str]:
        """Returns those that this call removed."""


_archives: WeakKeyDictionary[Celery, Archive] = WeakKeyDictionary()


def register(app: Celery, archive: Archive) -> None:
    _archives[app] = archive


def of(app: Celery) -> Archive | None:
    return _archives.get(app)
