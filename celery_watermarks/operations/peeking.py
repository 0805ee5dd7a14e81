"""Shows what waits in a queue, without claiming it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.dead_letters.summaries import Summary, summarise, summarise_mail
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.records import CONTROL_LANE, Flow
from celery_watermarks.store.flows import throttle_gate
from celery_watermarks.store.peeking import Held, Stage, held_in, logged_in
from celery_watermarks.transport.flow_headers import flow_in

STAGES: tuple[Stage, ...] = ("ready", "blocked", "leased", "scheduled")


@dataclass(frozen=True)
class Glimpse:
    id: str
    state: Stage
    at: datetime
    """When it was sent or fell due, when its lease lapses, or when it is due."""
    priority: float | str | None
    """A number or `control`, for a message that has its place in line."""
    task: str | None
    task_id: str
    args: str | None
    kwargs: str | None
    bytes: int
    tenant: str | None = None
    waits_for: str | None = None
    """What holds a blocked message back."""


def peek(app: Celery, queue: str, stages: Sequence[Stage] = STAGES) -> Iterator[Glimpse]:
    check_exists(app, queue)
    store = apps.link_of(app).store
    if queue.startswith(MAILBOX_PREFIX):
        for held in logged_in(store.session, queue) if "ready" in stages else ():
            yield _glimpse(held, "ready", summarise_mail(app, held.envelope))
        return
    now = store.catalog.read().now
    for stage in dict.fromkeys(stages):
        for held in held_in(store.session, queue, stage, now):
            yield _glimpse(held, stage, summarise(app, held.envelope, held.task_id))


def _glimpse(held: Held, stage: Stage, shown: Summary) -> Glimpse:
    flow = flow_in(shown.headers) or Flow()
    return Glimpse(
        id=held.id,
        state=stage,
        at=datetime.fromtimestamp(held.at, timezone.utc),
        priority=_priority_of(held.lane),
        task=shown.task,
        task_id=held.task_id,
        args=shown.args,
        kwargs=shown.kwargs,
        bytes=len(held.envelope),
        tenant=flow.tenant or None,
        waits_for=held.blocked_by and _obstacle(held, flow),
    )


def _obstacle(held: Held, flow: Flow) -> str:
    if held.blocked_by == "pause":
        return "its task to be resumed"
    if held.blocked_by == "order":
        return f"an earlier task with ordering key {flow.ordering_key!r}"
    # One that is behind others with the same throttles will have to pass them all.
    uses = [use for use in flow.throttles if held.gate in ("", throttle_gate(use.name, use.key))]
    named = [f"throttle {use.name!r}" + f" for {use.key!r}" * bool(use.key) for use in uses]
    return " and ".join(named) or "a throttle"


def _priority_of(lane: float | None) -> float | str | None:
    if lane is None or lane == CONTROL_LANE:
        return None if lane is None else "control"
    return round(lane - 1, 3) if lane % 1 else int(lane - 1)
