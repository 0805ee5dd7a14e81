"""Reads every queue, and folds them into a bounded number of series."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.dead_letters.summaries import as_text
from celery_watermarks.facts import QueueStatus, TaskStatus, ThrottleStatus
from celery_watermarks.operations.queues import queue_names
from celery_watermarks.operations.tasks import tasks_of
from celery_watermarks.store.facts import details
from celery_watermarks.store.tallies import label_of, own_series


@dataclass
class Series:
    """What one value of the `queue` label stands for."""

    queues: list[QueueStatus] = field(default_factory=list)
    counters: Counter[str] = field(default_factory=Counter)
    is_folded: bool = False
    tasks: list[TaskStatus] = field(default_factory=list)
    """Deepest first. A folded label has no tasks and no throttles."""
    throttles: list[ThrottleStatus] = field(default_factory=list)

    @property
    def only(self) -> QueueStatus | None:
        """The queue, if the label is its own."""
        return self.queues[0] if len(self.queues) == 1 and not self.is_folded else None


class Reading(NamedTuple):
    fleet: dict[str, Series]
    paused_tasks: dict[str, float]
    """For how many seconds each has been."""


def read(app: Celery) -> Reading:
    store, fleet = apps.link_of(app).store, _read_series(app)
    own = {series.only.name: series for series in fleet.values() if series.only}
    for task in tasks_of(app, [series.queues[0] for series in own.values()]):
        own[task.queue].tasks.append(task)
    catalog = store.catalog.read()
    for throttle in store.throttles.of(list(own), catalog.now):
        own[throttle.queue].throttles.append(throttle)
    paused = {task: max(catalog.now - since, 0) for task, since in catalog.paused_tasks.items()}
    return Reading(fleet, paused)


def _read_series(app: Celery) -> dict[str, Series]:
    store = apps.link_of(app).store
    surveys = list(store.queues.survey(queue_names(app), apps.limits_when_new(app)))
    # In this order, a queue that is retired meanwhile is counted, and only once.
    tallies, already_added = store.catalog.registry.read_tallies()
    found: defaultdict[str, Series] = defaultdict(Series)
    statuses = details.with_leases(store.session, [survey.status for survey in surveys])
    for status, (_, of_queue) in zip(statuses, surveys, strict=True):
        present = of_queue[-1].series
        series = found[as_text(label_of(present))]
        series.queues.append(status)
        series.is_folded |= present != own_series(status.name).encode()
        tallies += [tally for tally in of_queue if tally.life not in already_added]
    for tally in tallies:
        found[as_text(label_of(tally.series))].counters.update(tally.counters)
    return dict(sorted(found.items()))
