"""Keeps moving dead letters from Redis to the archive, for a process that runs for long.

A letter that the archive refuses, or a queue that cannot be read, holds up no other.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.archives import Archive, ArchiveUnavailable
from celery_watermarks.dead_letters.removing import settle_in_archive
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.records import Letter
from celery_watermarks.store.letter_watch import LetterWatch

logger = logging.getLogger("celery_watermarks")

_PAGE = 100
_LETTERS_A_STEP = 200
_RETRY_SECONDS = 60.0


@dataclass
class _Skipped:
    """What stays in one queue until `retry_at`."""

    retry_at: float
    ids: set[str] = field(default_factory=set)
    last_buried_at: float = 0
    is_whole_queue: bool = False


class Mover:
    def __init__(self, app: Celery, archive: Archive) -> None:
        self._app = app
        self._archive = archive
        self._store = apps.link_of(app).store
        self._shards = self._store.shards
        self._watch = LetterWatch(self._store)
        self._holding: list[str] = []
        self._skipped: dict[str, _Skipped] = {}

    def step(self) -> bool:
        """Move a bounded number, a page from each queue in turn. Returns whether more may wait."""
        now = monotonic()
        self._skipped = {q: some for q, some in self._skipped.items() if some.retry_at > now}
        try:
            self._holding = list(dict.fromkeys([*self._holding, *self._watch.holding()]))
            tried = 0
            while self._holding and tried < _LETTERS_A_STEP:
                queue = self._holding.pop(0)
                tried += (count := self._move_page(queue))
                if count == _PAGE:
                    self._holding.append(queue)
        except StoreUnavailable:
            was_whole = self._shards.are_whole()
            self._shards.look()
            if not was_whole or self._shards.are_whole():
                raise
            # A master has been found missing, so the next step can go round it.
            return True
        return bool(self._holding)

    def _move_page(self, queue: str) -> int:
        """Returns how many letters it tried."""
        skipped = self._skipped.get(queue) or _Skipped(monotonic() + _RETRY_SECONDS)
        if skipped.is_whole_queue or not self._shards.reachable([queue]):
            return 0
        letters = self._store.letters.of_queue(queue, skipped.last_buried_at)
        try:
            page = list(islice((one for one in letters if one.id not in skipped.ids), _PAGE))
        except StoreUnavailable:
            raise
        except Exception as error:
            logger.error("Cannot read the dead letters of queue %r: %r", queue, error)
            skipped.is_whole_queue, self._skipped[queue] = True, skipped
            return 0
        if page and self._refusal_of(page):
            refused = [(one, why) for one in page if (why := self._refusal_of([one]))]
            if refused:
                self._skip(skipped, [one for one, _ in refused], refused[0][1])
        return len(page)

    def _refusal_of(self, letters: Sequence[Letter]) -> Exception | None:
        """Moves them, or says why not. Raises an outage, which is no fault of theirs."""
        try:
            settle_in_archive(self._app, letters)
        except StoreUnavailable:
            raise
        except ArchiveUnavailable as error:
            self._archive.counts()  # raises if the archive is down
            return error
        except Exception as error:
            return error
        return None

    def _skip(self, skipped: _Skipped, letters: Sequence[Letter], why: Exception) -> None:
        queue = letters[0].queue
        skipped.ids.update(letter.id for letter in letters)
        skipped.last_buried_at, self._skipped[queue] = letters[-1].buried_at, skipped
        logger.error(
            "The archive refused dead letter %r of queue %r, and %d more. They stay in Redis, and "
            "are tried again within a minute. %r",
            *(letters[0].id, queue, len(letters) - 1, why.__cause__ or why),
        )
