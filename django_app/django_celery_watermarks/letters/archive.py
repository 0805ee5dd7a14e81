"""The `DeadLetter` table, as the core's archive."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from celery import Celery
from django import db
from django.db import transaction

from celery_watermarks.archives import ArchiveUnavailable, Selection
from celery_watermarks.records import Letter
from django_celery_watermarks import conf, database, schemas
from django_celery_watermarks.letters import filtering, indexing, recording, rows, tallies
from django_celery_watermarks.letters.models import DeadLetter, LetterQuerySet
from django_celery_watermarks.text import storable_name


def archive_of(app: Celery) -> TableArchive | None:
    return TableArchive(app) if conf.owns_outbox(app) else None


def insert(app: Celery, row: DeadLetter) -> None:
    """Now, or it raises `ArchiveUnavailable`. A letter that the table has changes nothing."""
    with _writing():
        rows.table().bulk_create([rows.made_searchable(app, row)])


@contextmanager
def _reaching() -> Iterator[str]:
    alias = rows.home()
    try:
        with schemas.public():
            yield alias
    except db.Error as error:
        # Outside a request, nothing else would ever replace a broken connection.
        if not db.connections[alias].in_atomic_block:
            with suppress(db.Error):
                db.connections[alias].close()
        raise ArchiveUnavailable(
            f"The dead letters in database {alias!r} cannot be reached. Is it up, and migrated? "
            f"{str(error).strip()}"
        ) from error


@contextmanager
def _writing() -> Iterator[str]:
    with _reaching() as alias, database.autocommitting(alias):
        yield alias


@contextmanager
def _transaction(*, durable: bool = False) -> Iterator[str]:
    with _writing() as alias, transaction.atomic(alias, durable=durable):
        yield alias


def _as_stored(names: Sequence[str]) -> list[str]:
    return [storable_name(name, rows.home()) for name in names]


def _named(queue: str, ids: Sequence[str]) -> LetterQuerySet:
    return rows.table().filter(queue=storable_name(queue, rows.home()), letter_id__in=ids)


class TableArchive:
    def __init__(self, app: Celery) -> None:
        self._app = app

    def add(self, letters: Sequence[Letter]) -> None:
        recording.record([rows.row_of(self._app, letter) for letter in letters])

    def take_over(self, letters: Sequence[Letter], still_held: Callable[[], set[str]]) -> None:
        new = [rows.row_of(self._app, letter) for letter in letters]
        # Durable, since the caller's rollback would otherwise lose what Redis is about to delete.
        with _transaction(durable=True) as alias:
            tallies.lock(alias, new)
            held = still_held()
            rows.table().bulk_create(row for row in new if row.letter_id in held)
            tallies.drop_empty(alias, new)

    def select(self, selection: Selection) -> Iterator[Letter]:
        names = ("ids", "tasks", "queues", "reasons", "exceptions", "tenants")
        stored: dict[str, Any] = {name: _as_stored(getattr(selection, name)) for name in names}
        if selection.tenants or selection.text:
            with _writing():
                while indexing.index_some(self._app):
                    pass
        with _reaching():
            letters = rows.walk(filtering.letters_in(replace(selection, **stored)))
        while True:
            # Not around the `yield`, since the caller's own code must stay in its own schema.
            with _reaching():
                page = list(islice(letters, rows.PAGE))
            if not page:
                return
            yield from page

    def counts(self) -> dict[str, int]:
        # `queue_status` works in an async view.
        return database.in_a_thread(_counts) if database.is_in_event_loop() else _counts()

    def pin(self, queue: str, targets: Mapping[str, str]) -> dict[str, str]:
        with _transaction():
            pins = dict(
                _named(queue, list(targets)).locked().values_list("letter_id", "replaying_to")
            )
            for target in set(targets.values()):
                ids = [id for id in pins if targets[id] == target and not (target and pins[id])]
                pin = target and json.dumps(target)
                _named(queue, ids).update(replaying_to=pin)
                pins.update(dict.fromkeys(ids, pin))
        return {id: json.loads(pin) for id, pin in pins.items() if pin}

    @contextmanager
    def holding(self, queue: str, ids: Sequence[str]) -> Iterator[list[str]]:
        with _transaction():
            yield list(_named(queue, ids).locked().values_list("letter_id", flat=True))

    def remove(self, queue: str, ids: Sequence[str]) -> int:
        with _writing():
            return _named(queue, ids).delete()[0]


def _counts() -> dict[str, int]:
    counts: Counter[str] = Counter()
    with _reaching() as alias:
        for tally in tallies.LetterTally.objects.using(alias).only("queue", "exact", "letters"):
            counts[rows.exact_queue(tally)] += tally.letters
    return dict(+counts)
