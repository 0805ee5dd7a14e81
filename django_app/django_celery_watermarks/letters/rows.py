"""Where the table is, and how its rows and the core's letters become each other."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone

from celery import Celery
from django.conf import settings
from django.db import router
from django.db.models import Q
from django.utils.timezone import get_default_timezone

from celery_watermarks import dead_letters
from celery_watermarks.dead_letters import searching
from celery_watermarks.records import Letter
from django_celery_watermarks import conf
from django_celery_watermarks.letters import parts
from django_celery_watermarks.letters.models import DeadLetter, LetterQuerySet
from django_celery_watermarks.letters.tallies import LetterTally

PAGE = 100
_SAME = ("reason", "detail", "exception", "traceback", "worker", "starts")


def home() -> str:
    """The one database that has the letters. They are read there too, since a replica lags."""
    alias, aliases = router.db_for_write(DeadLetter), conf.databases()
    return alias if alias in aliases or not aliases else aliases[0]


def table() -> LetterQuerySet:
    return DeadLetter.objects.using(home())


def moment(seconds: float) -> datetime:
    if settings.USE_TZ:
        return datetime.fromtimestamp(seconds, timezone.utc)
    return datetime.fromtimestamp(seconds, get_default_timezone()).replace(tzinfo=None)


def seconds_of(when: datetime) -> float:
    return (when if when.tzinfo else when.replace(tzinfo=get_default_timezone())).timestamp()


def exact_queue(row: DeadLetter | LetterTally) -> str:
    return str(json.loads(row.exact or "{}").get("queue", row.queue))


def letter_of(row: DeadLetter) -> Letter:
    return Letter(
        id=row.letter_id,
        queue=exact_queue(row),
        task_id=json.loads(row.exact or "{}").get("task_id", row.task_id),
        envelope=parts.whole(row._state.db, row.pk, bytes(row.envelope)),
        buried_at=seconds_of(row.buried_at),
        enqueued_at=seconds_of(row.enqueued_at) if row.enqueued_at else None,
        **{name: getattr(row, name) for name in _SAME},
    )


def row_of(app: Celery, letter: Letter) -> DeadLetter:
    row = DeadLetter.of(
        letter.envelope,
        letter.task_id,
        letter_id=letter.id,
        task=dead_letters.task_of(letter) or "",
        queue=letter.queue,
        buried_at=moment(letter.buried_at),
        enqueued_at=moment(letter.enqueued_at) if letter.enqueued_at else None,
        **{name: getattr(letter, name) for name in _SAME},
    )
    return made_searchable(app, row).fitted(home())


def made_searchable(app: Celery, row: DeadLetter) -> DeadLetter:
    letter = letter_of(row)
    row.tenant = dead_letters.tenant_of(letter)
    row.searchable = searching.folded(f"{row.task}\n{row.exception}")
    # Nothing may keep a letter out of the table, and importing a redaction hook can raise anything.
    with suppress(Exception):
        row.searchable = searching.searchable(app, letter)
    return row


def page_after(
    rows: LetterQuerySet, position: tuple[datetime, int] | None, size: int = PAGE
) -> list[DeadLetter]:
    """Oldest first."""
    if position:
        when, pk = position
        rows = rows.filter(Q(buried_at__gt=when) | Q(pk__gt=pk), buried_at__gte=when)
    return list(rows.order_by("buried_at", "pk").defer("searchable")[:size])


def walk(rows: LetterQuerySet) -> Iterator[Letter]:
    position = None
    while page := page_after(rows, position):
        position = page[-1].buried_at, page[-1].pk
        yield from map(letter_of, page)
