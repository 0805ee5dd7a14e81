"""Dead letters counted by task, and within each task by exception."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django_celery_watermarks.admin import cells
from django_celery_watermarks.letters import rows
from django_celery_watermarks.letters.criteria import Criteria
from django_celery_watermarks.letters.filtering import of_edge


@dataclass
class Group:
    """The letters of one task with one exception."""

    task: str
    exception: str
    letters: int = 0
    of_task: int = 0
    """The letters of its task, with every exception."""
    kinds: list[str] = field(default_factory=list)
    queues: set[str] = field(default_factory=set)
    reasons: set[str] = field(default_factory=set)
    last_at: datetime | None = None
    last_detail: str = ""


class Groups:
    """Tallies give the counts where they can. Otherwise the newest `most` letters are read."""

    def __init__(self, criteria: Criteria, most: int) -> None:
        self._criteria = criteria
        self._newest: dict[str, int] = {}
        tallies = list(criteria.tallies().defer("exact"))
        if criteria.is_tallied:
            counts = Counter({tally.kind: tally.letters for tally in tallies})
        else:
            found = criteria.first(most, "kind", "pk", newest=True)
            counts, self._newest = Counter(kind for kind, _ in found), dict(reversed(found))
        self.total = counts.total()
        groups: dict[tuple[str, str], Group] = {}
        of_task: Counter[str] = Counter()
        for tally in (tally for tally in tallies if counts[tally.kind]):
            names = tally.task, tally.exception
            group = groups.setdefault(names, Group(*names))
            group.letters += counts[tally.kind]
            group.kinds.append(tally.kind)
            group.queues.add(tally.queue)
            group.reasons.add(tally.reason)
            of_task[tally.task] += counts[tally.kind]
        for group in groups.values():
            group.of_task = of_task[group.task]
        self.all = sorted(
            groups.values(), key=lambda one: (-one.of_task, one.task, -one.letters, one.exception)
        )

    def add_latest(self, groups: Sequence[Group]) -> None:
        """For those on the page: the time and the error of each one's newest letter."""
        group_of = {kind: group for group in groups for kind in group.kinds}
        letters = rows.table().filter(pk__in=list(self._newest_of(group_of))).order_by("buried_at")
        for kind, buried_at, detail in letters.values_list("kind", "buried_at", "detail"):
            group = group_of[kind]
            group.last_at = buried_at
            group.last_detail = cells.shortened(cells.redacted(group.task, detail))

    def _newest_of(self, kinds: Iterable[str]) -> Iterable[int]:
        if not self._criteria.is_tallied:
            return [self._newest[kind] for kind in kinds]
        tallies = self._criteria.tallies().filter(kind__in=list(kinds))
        return [pk for (pk,) in tallies.values_list(of_edge("pk", newest=True)) if pk]
