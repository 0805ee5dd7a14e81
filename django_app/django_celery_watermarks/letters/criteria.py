"""Which letters an operator means. Every condition is answered from an index, or is bounded."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

from django.db.models import Max, Q, QuerySet, Sum

from celery_watermarks import ConfigurationError
from celery_watermarks.archives import Selection
from django_celery_watermarks.letters import filtering, rows
from django_celery_watermarks.letters.models import DeadLetter, LetterQuerySet
from django_celery_watermarks.letters.tallies import LetterTally

TALLIED = ("task", "exception", "queue", "reason")
NAMES = (*TALLIED, "tenant")
MOST_SEARCHED = 50_000

_MICROSECOND = 1e-6


@dataclass(frozen=True)
class Criteria:
    """It is JSON. `None` is no condition; a letter may have "" for a task, exception or tenant."""

    task: str | None = None
    exception: str | None = None
    queue: str | None = None
    reason: str | None = None
    tenant: str | None = None
    since: float | None = None
    until: float | None = None
    text: str = ""
    pks: list[int] | None = None
    last_pk: int | None = None
    """Leaves out letters that came later, such as those of a replay that fails again."""
    searched_since: float | None = None
    """Older letters are searched only for a whole id and for names, which indexes can answer.

    `settled` decides this once, so that a job keeps to what was confirmed.
    """

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Criteria:
        if stored.get("search"):
            # Today's search finds more, and a job must not reach letters that nobody confirmed.
            raise ConfigurationError("an earlier release made its search, so search again")
        return cls(**{k: v for k, v in stored.items() if k not in ("search", "searched_by")})

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def is_tallied(self) -> bool:
        return self == Criteria(**{name: getattr(self, name) for name in TALLIED})

    @property
    def selection(self) -> Selection:
        """As the commands would give it. It has no word for rows."""
        given: dict[str, Any] = {
            f"{name}s": [value] for name in NAMES if (value := getattr(self, name)) is not None
        }
        return Selection(**given, since=self.since, until=self.until, text=self.text)

    def tallies(self) -> QuerySet[LetterTally]:
        return filtering.tallies_in(self.selection)

    def settled(self) -> Criteria:
        if not self.text:
            return self
        [filtered] = replace(self, text="").parts()
        newest = filtered.order_by("-buried_at").values_list("buried_at", flat=True)
        edge = list(newest[MOST_SEARCHED : MOST_SEARCHED + 1])
        return replace(self, searched_since=rows.seconds_of(edge[0]) if edge else None)

    def as_of_now(self) -> Criteria:
        return replace(self, last_pk=rows.table().aggregate(last=Max("pk"))["last"] or 0)

    def parts(self, kinds: Q | None = None) -> list[LetterQuerySet]:
        """Its letters, older ones in an earlier part. `kinds` is a condition on their tallies.

        A search of a large table has two parts, since no index could serve both in one query.
        """
        if self.searched_since is None:
            parts = [filtering.letters_in(self.selection, kinds)]
        else:
            newer = replace(self.selection, since=self.searched_since + _MICROSECOND)
            parts = [self._older(kinds or Q()), filtering.letters_in(newer, kinds)]
        if self.pks is not None:
            parts = [part.filter(pk__in=self.pks) for part in parts]
        return parts if self.last_pk is None else [p.filter(pk__lte=self.last_pk) for p in parts]

    def _older(self, kinds: Q) -> LetterQuerySet:
        older = replace(self.selection, text="", until=self.searched_since)
        named = filtering.letters_in(older, kinds & filtering.named_by(self.text, older))
        identified = filtering.letters_in(older, kinds).filter(filtering.with_id(self.text))
        return identified | named if identified.exists() else named

    def count(self, most: int) -> int:
        """It stops at `most` if it has to read letters."""
        if self.is_tallied:
            return self.tallies().aggregate(all=Sum("letters"))["all"] or 0
        return min(sum(part.values("pk")[:most].count() for part in self.parts()), most)

    def first(self, most: int, *columns: str, newest: bool = False) -> list[tuple[Any, ...]]:
        """Some columns of its oldest letters, or of its newest."""
        order = [f"{'-' * newest}{name}" for name in ("buried_at", "pk")]
        found: list[tuple[Any, ...]] = []
        for part in self.parts()[:: -1 if newest else 1]:
            found += part.order_by(*order).values_list(*columns)[: most - len(found)]
        return found

    def page_after(
        self, position: tuple[datetime, int] | None, size: int, kinds: Q | None = None
    ) -> list[DeadLetter]:
        """Oldest first."""
        page: list[DeadLetter] = []
        for part in self.parts(kinds):
            page += rows.page_after(part, position, size - len(page))
        return page
