"""Which letters an operator means. Every condition is answered from an index, or is bounded."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from django.db.models import Max, Q, QuerySet, Sum

from django_celery_watermarks.letters import rows
from django_celery_watermarks.letters.models import LetterQuerySet
from django_celery_watermarks.letters.tallies import LetterTally

NAMES = ("task", "exception", "queue", "reason")
MOST_SEARCHED = 50_000
_MOST_KINDS_NAMED = 500


@dataclass(frozen=True)
class Criteria:
    """It is JSON. `None` is no condition; a letter may have "" for its task or its exception."""

    task: str | None = None
    exception: str | None = None
    queue: str | None = None
    reason: str | None = None
    since: float | None = None
    search: str = ""
    pks: list[int] | None = None
    last_pk: int | None = None
    """Leaves out letters that came later, such as those of a replay that fails again."""
    searched_by: str = "text"
    """Or "id", or "name". `settled` decides once, so that a job keeps to what was confirmed."""
    searched_since: float | None = None
    """Text is looked for only in letters this new."""

    @property
    def is_tallied(self) -> bool:
        return self.since is None and not self.search and self.pks is None and self.last_pk is None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def tallies(self) -> QuerySet[LetterTally]:
        given = {name: value for name in NAMES if (value := getattr(self, name)) is not None}
        return LetterTally.objects.using(rows.home()).filter(letters__gt=0, **given)

    def settled(self) -> Criteria:
        """A search is for an id if that finds any letter, else for a name, else for text."""
        if not self.search:
            return self
        for way in ("id", "name"):
            if (tried := replace(self, searched_by=way)).letters().exists():
                return tried
        newest = self._of_kinds().order_by("-buried_at").values_list("buried_at", flat=True)
        edge = list(newest[MOST_SEARCHED : MOST_SEARCHED + 1])
        return replace(self, searched_since=rows.seconds_of(edge[0]) if edge else None)

    def as_of_now(self) -> Criteria:
        return replace(self, last_pk=rows.table().aggregate(last=Max("pk"))["last"] or 0)

    def letters(self) -> LetterQuerySet:
        letters = self._of_kinds()
        if self.pks is not None:
            letters = letters.filter(pk__in=self.pks)
        if self.last_pk is not None:
            letters = letters.filter(pk__lte=self.last_pk)
        return self._searched(letters) if self.search else letters

    def count(self, most: int | None = None) -> int:
        """It stops at `most` if it has to read letters."""
        if self.is_tallied:
            return self.tallies().aggregate(all=Sum("letters"))["all"] or 0
        return self.letters().values("pk")[:most].count()

    def _of_kinds(self) -> LetterQuerySet:
        letters = rows.table()
        if self.since is not None:
            letters = letters.filter(buried_at__gte=rows.moment(self.since))
        if all(getattr(self, name) is None for name in NAMES):
            return letters
        return letters.filter(_in_kinds(self.tallies()))

    def _searched(self, letters: LetterQuerySet) -> LetterQuerySet:
        words = self.search
        if self.searched_by == "id":
            return letters.filter(Q(letter_id=words) | Q(task_id=words) | Q(root_id=words))
        if self.searched_by == "name":
            named = Q(task__icontains=words) | Q(exception__icontains=words)
            return letters.filter(_in_kinds(self.tallies().filter(named)))
        if self.searched_since is not None:
            letters = letters.filter(buried_at__gte=rows.moment(self.searched_since))
        return letters.filter(searchable__icontains=words)


def _in_kinds(tallies: QuerySet[LetterTally]) -> Q:
    """Named one by one, so that the planner sees how rare they are, and where they end."""
    found = dict(tallies.values_list("kind", "buried_at")[: _MOST_KINDS_NAMED + 1])
    if not found:
        return Q(kind__in=[])
    if len(found) > _MOST_KINDS_NAMED:
        return Q(kind__in=tallies.values("pk"))
    return Q(kind__in=list(found), buried_at__lte=max(found.values()))
