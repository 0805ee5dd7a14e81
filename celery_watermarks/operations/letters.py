"""Lists dead letters."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.operations.queues import queue_names
from celery_watermarks.operations.summaries import summarise


@dataclass(frozen=True)
class LetterSummary:
    id: str
    task: str | None
    task_id: str
    queue: str
    reason: str
    detail: str
    buried_at: datetime
    starts: int


def dead_letters(app: Celery, queues: Sequence[str] = ()) -> Iterator[LetterSummary]:
    """Oldest first."""
    store = apps.link_of(app).store
    of_each = [store.letters.of_queue(queue) for queue in queues or queue_names(app)]
    for letter in heapq.merge(*of_each, key=lambda letter: letter.buried_at):
        yield LetterSummary(
            id=letter.id,
            task=summarise(letter.envelope, letter.task_id).task,
            task_id=letter.task_id,
            queue=letter.queue,
            reason=letter.reason,
            detail=letter.detail,
            buried_at=datetime.fromtimestamp(letter.buried_at, timezone.utc),
            starts=letter.starts,
        )
