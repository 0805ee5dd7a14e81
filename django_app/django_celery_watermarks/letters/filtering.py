"""Turns a `Selection` into a query, for the commands and the admin alike."""

from __future__ import annotations

from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Lower
from django.db.models.lookups import StartsWith

from celery_watermarks.archives import Selection
from celery_watermarks.dead_letters import searching
from django_celery_watermarks.letters import rows
from django_celery_watermarks.letters.models import DeadLetter, LetterQuerySet
from django_celery_watermarks.letters.tallies import LetterTally
from django_celery_watermarks.text import storable

_MOST_KINDS_NAMED = 500
# In the year 9000. A database holds no time after 9999.
_LAST_SECOND = 222e9
_ID_COLUMNS = ("letter_id", "task_id", "root_id")


def letters_in(selection: Selection, kinds: Q | None = None) -> LetterQuerySet:
    """Its names are as the table stores them. `kinds` is a further condition on their tallies."""
    letters = rows.table()
    since, until = (
        None if seconds is None else rows.moment(min(max(seconds, 0), _LAST_SECOND))
        for seconds in (selection.since, selection.until)
    )
    if kinds or _names(selection):
        tallies = tallies_in(selection).filter(kinds or Q())
        ends = (of_edge("buried_at", newest=newest) for newest in (False, True))
        found = list(tallies.values_list("kind", *ends)[: _MOST_KINDS_NAMED + 1])
        if len(found) > _MOST_KINDS_NAMED:
            letters = letters.filter(kind__in=tallies.values("pk"))
        elif times := [time for _, *span in found for time in span if time]:
            # Named one by one, so that the planner sees how rare they are, and where they lie.
            # It gets one bound at each end, since SQLite would use its index for only one.
            letters = letters.filter(kind__in=[kind for kind, *_ in found])
            since, until = (
                max(min(times), since or min(times)),
                min(max(times), until or max(times)),
            )
        else:
            return letters.none()
    if since:
        letters = letters.filter(buried_at__gte=since)
    if until:
        letters = letters.filter(buried_at__lte=until)
    if ids := selection.ids:
        letters = letters.filter(Q(letter_id__in=ids) | Q(task_id__in=ids))
    if selection.tenants:
        letters = letters.filter(tenant__in=selection.tenants)
    if text := selection.text:
        letters = letters.filter(with_id(text) | Q(*map(_with_word, searching.words_in(text))))
    return letters


def with_id(text: str) -> Q:
    """Its own, its task's, or that of its workflow's root."""
    stored = storable(text, rows.home())
    return Q(*((column, stored) for column in _ID_COLUMNS), _connector=Q.OR)


def _with_word(word: str) -> Q:
    in_text = Q(searchable__contains=storable(searching.folded(word), rows.home()))
    if len(word) < searching.SHORTEST_ID_PREFIX:
        return in_text | with_id(word)
    start = storable(word.lower(), rows.home())
    return Q(
        in_text, *(StartsWith(Lower(column), start) for column in _ID_COLUMNS), _connector=Q.OR
    )


def named_by(text: str, selection: Selection) -> Q:
    """For a query of tallies: those whose task and exception, between them, have every word."""
    words = [searching.folded(word) for word in searching.words_in(text)]
    kinds = [
        kind
        for kind, *names in tallies_in(selection).values_list("kind", "task", "exception")
        if all(word in searching.folded("\n".join(names)) for word in words)
    ]
    return Q(kind__in=kinds)


def tallies_in(selection: Selection) -> QuerySet[LetterTally]:
    """Those of its kinds of letter, whatever its ids and times."""
    return LetterTally.objects.using(rows.home()).filter(_names(selection), letters__gt=0)


def _names(selection: Selection) -> Q:
    columns = ("task", "exception", "queue", "reason")
    given = (selection.tasks, selection.exceptions, selection.queues, selection.reasons)
    return Q(**{f"{c}__in": names for c, names in zip(columns, given, strict=True) if names})


def of_edge(field: str, *, newest: bool) -> Subquery:
    """For a query of tallies: a field of each one's newest letter, or of its oldest."""
    # Given an equality, PostgreSQL may walk by age through the letters of every other kind.
    of_kind = DeadLetter.objects.filter(kind__gte=OuterRef("kind"), kind__lte=OuterRef("kind"))
    order = (f"{'-' * newest}{name}" for name in ("kind", "buried_at", "pk"))
    return Subquery(of_kind.order_by(*order).values(field)[:1])
