"""Counts dead letters by what killed them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone

from celery import Celery

from celery_watermarks.dead_letters.finding import task_of
from celery_watermarks.dead_letters.summaries import redactor
from celery_watermarks.records import Letter


@dataclass(frozen=True)
class Cause:
    """The letters that share a task, a reason and an exception."""

    task: str | None
    reason: str
    exception: str
    letters: int
    queues: list[str]
    first_at: datetime
    last_at: datetime
    last_detail: str
    """Redacted."""


def by_cause(app: Celery, letters: Iterable[Letter]) -> list[Cause]:
    """The letters come oldest first, and the causes commonest first."""
    counts: Counter[tuple[str | None, str, str]] = Counter()
    queues = defaultdict(set)
    first: dict[object, float] = {}
    last: dict[object, tuple[float, str]] = {}
    for letter in letters:
        key = (task_of(letter), letter.reason, letter.exception)
        counts[key] += 1
        queues[key].add(letter.queue)
        first.setdefault(key, letter.buried_at)
        last[key] = letter.buried_at, letter.detail
    return [
        Cause(
            *key,
            letters=count,
            queues=sorted(queues[key]),
            first_at=datetime.fromtimestamp(first[key], timezone.utc),
            last_at=datetime.fromtimestamp(last[key][0], timezone.utc),
            last_detail=redactor(app, key[0])(last[key][1]),
        )
        for key, count in counts.most_common()
    ]
