"""Sends a task back to its queue when a send of its body is refused, and it is safe to run again.

It is safe if the body has sent nothing, or only through feeds, which resume at their checkpoints.
"""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from celery import Task
from celery.exceptions import Ignore

from celery_watermarks import apps, values
from celery_watermarks.errors import QueueSaturated
from celery_watermarks.producer import context
from celery_watermarks.records import Admission
from celery_watermarks.transport.sending import FIRST_POSTPONED_AT

logger = logging.getLogger("celery_watermarks")

# A property, not a header, so that a retry starts with a clean slate.
CHECKPOINTS = "watermarks_fed"

_SHORTEST_DELAY = 1.0
_DELAY_AFTER_PROGRESS = 0.1


class Checkpoint(NamedTuple):
    """How far one feed has got."""

    first: int
    """The position of the first signature that it sent."""
    stored: int
    digest: str
    """Of the signatures between the two."""


@dataclass
class Feeds:
    """Those of one run of a task, in the order in which its body calls `feed`."""

    checkpoints: list[Checkpoint]
    begun: int = 0
    progressed_at: float | None = None

    def note_progress(self) -> None:
        self.progressed_at = time.time()


def feeds_of(task: Task) -> Feeds:
    request = task.request
    if request.get("_feeds") is None:
        carried = (request.properties or {}).get(CHECKPOINTS) or ()
        request._feeds = Feeds([Checkpoint(*fields) for fields in carried])
    feeds: Feeds = request._feeds
    return feeds


def postpones(task: Task) -> bool:
    has_option = isinstance(task, apps.HasTaskOptions) and getattr(task, "postpone", False) is True
    return has_option and not (task.request.called_directly or task.request.is_eager)


def postpone_if_allowed(
    task: Task, refusal: QueueSaturated, when_postponed: Callable[[], None] | None = None
) -> None:
    """Raises `Ignore` if the task will run again."""
    if not postpones(task) or not refusal.can_fit:
        return
    request, feeds, now = task.request, feeds_of(task), time.time()
    first = feeds.progressed_at or (request.properties or {}).get(FIRST_POSTPONED_AT) or now
    age, max_age = now - first, values.seconds("postpone_max_age", task.postpone_max_age)
    if age >= max_age:
        return
    # A stalled queue has no drain rate and names the longest wait, so begin sooner and back off.
    # A feed that has just filled its queue comes back sooner still, before that has run dry.
    shortest = _DELAY_AFTER_PROGRESS if feeds.progressed_at else _SHORTEST_DELAY
    delay = min(refusal.retry_after, max(age, shortest)) * random.uniform(0.5, 1.5)
    delay = min(delay, max_age - age)
    options = {"countdown": delay, "retries": request.retries, FIRST_POSTPONED_AT: first}
    if feeds.checkpoints:
        options[CHECKPOINTS] = [list(checkpoint) for checkpoint in feeds.checkpoints]
    with context.sending_as(task.app, Admission.CONTINUATION):
        task.signature_from_request(request, **options).apply_async()
    if when_postponed:
        when_postponed()
    logger.info(
        "Task %s[%s] is postponed for %.1f s: queue %r is saturated.",
        task.name,
        request.id,
        delay,
        refusal.queue,
    )
    raise Ignore from refusal
