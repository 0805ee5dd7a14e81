"""Discards dead letters, and moves them from Redis to the archive."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from celery import Celery

from celery_watermarks import apps, archives
from celery_watermarks.records import Letter

_PAGE = 100

GONE = "already replayed or discarded"
IN_DOUBT = "perhaps sent, but still listed. A replay sends none twice to a watermarks:// broker"

Progress = Callable[[int], object]


@dataclass
class Outcome:
    """What became of some letters. A caller that passes one in can read it after an error too."""

    done: int = 0
    left: Counter[str] = field(default_factory=Counter)
    """Why the others did not go, and how many for each cause."""
    in_doubt: int = 0
    """Still letters, though they may have been sent: an outage cut their replay short."""
    deferred: list[Letter] = field(default_factory=list)
    """Those that found no room in a replay that waits for it. They are not in `left`."""

    def add(self, done: int, of: int, cause: str = GONE) -> None:
        self.done += done
        if of > done:
            self.left[cause] += of - done


def pages(letters: Iterable[Letter], progress: Progress | None) -> Iterator[list[Letter]]:
    """Each is of one queue. `progress` hears its length once the caller has dealt with it."""
    remaining = iter(letters)
    while page := list(islice(remaining, _PAGE)):
        for queue in dict.fromkeys(letter.queue for letter in page):
            yield [letter for letter in page if letter.queue == queue]
        if progress:
            progress(len(page))


def archive_all(app: Celery, most: int | None = None) -> int:
    """Move dead letters from Redis to the app's archive. Returns how many this call moved.

    Each is in the archive before it leaves Redis, so a crash loses none, and the archive ignores
    one that it has.
    """
    if not (archive := archives.of(app)) or not apps.uses_watermarks(app):
        return 0
    store = apps.link_of(app).store
    holding = [queue for queue, n in store.letters.counts(store.catalog.queues()).items() if n]
    letters = (letter for queue in holding for letter in store.letters.of_queue(queue))
    return sum(_move(app, archive, page) for page in pages(islice(letters, most), None))


def _move(app: Celery, archive: archives.Archive, page: Sequence[Letter]) -> int:
    letters, queue, ids = apps.link_of(app).store.letters, page[0].queue, _ids(page)
    archive.take_over(page, lambda: set(_ids(letters.find(queue, ids))))
    return len(letters.remove(queue, ids, "archived"))


def settle_in_archive(app: Celery, page: Sequence[Letter]) -> set[str]:
    """Where there is an archive, it alone decides who gets to replay or discard a letter.

    Returns the ids of those that Redis held.
    """
    if not apps.uses_watermarks(app):
        return set()
    if not (archive := archives.of(app)):
        return set(_ids(page))
    if in_redis := apps.link_of(app).store.letters.find(page[0].queue, _ids(page)):
        _move(app, archive, in_redis)
    return set(_ids(in_redis))


def remove(
    app: Celery, queue: str, ids: Sequence[str], fate: Literal["replayed", "discarded"]
) -> int:
    if not ids:
        return 0
    if not (archive := archives.of(app)):
        return len(apps.link_of(app).store.letters.remove(queue, ids, fate))
    if apps.uses_watermarks(app) and fate == "replayed":
        # No worker may now fail the result of a task that is about to run.
        apps.link_of(app).store.letters.remove(queue, ids, fate)
    return archive.remove(queue, ids)


def discard(
    app: Celery,
    letters: Iterable[Letter],
    *,
    progress: Progress | None = None,
    outcome: Outcome | None = None,
) -> Outcome:
    outcome = outcome or Outcome()
    for page in pages(letters, progress):
        queue, ids, in_redis = page[0].queue, _ids(page), []
        try:
            settle_in_archive(app, page)
        except archives.ArchiveUnavailable:
            # If the archive answers, it has refused one of these, which need not stay for that.
            if archive := archives.of(app):
                archive.counts()
            in_redis = apps.link_of(app).store.letters.remove(queue, ids, "discarded")
        removed = len(in_redis) + remove(app, queue, ids, "discarded")
        outcome.add(min(removed, len(page)), len(page))
    return outcome


def _ids(letters: Iterable[Letter]) -> list[str]:
    return [letter.id for letter in letters]
