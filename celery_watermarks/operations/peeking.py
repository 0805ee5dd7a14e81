"""Shows what waits in a queue, without claiming it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from itertools import islice

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.dead_letters.searching import folded, is_id, words_in
from celery_watermarks.dead_letters.summaries import Summary, summarise, summarise_mail
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.records import CONTROL_LANE, Flow
from celery_watermarks.store import revocations
from celery_watermarks.store.flows import throttle_gate
from celery_watermarks.store.peeking import Held, Stage, held_in, logged_in
from celery_watermarks.transport.flow_headers import flow_in

STAGES: tuple[Stage, ...] = ("ready", "blocked", "leased", "scheduled")

_PAGE = 100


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
    revoked: bool = False
    """It keeps its place in the depth until a worker claims it, and discards it."""


@dataclass(frozen=True)
class Found:
    messages: tuple[Glimpse, ...]
    looked_at: int
    is_complete: bool
    """False if the search stopped at one of its bounds, so that more may match."""


def peek(app: Celery, queue: str, stages: Sequence[Stage] = STAGES) -> Iterator[Glimpse]:
    check_exists(app, queue)
    held = _held(app, queue, stages)
    while page := [_glimpse(*one, _summary(app, queue, one[0])) for one in islice(held, _PAGE)]:
        yield from _with_revocations(app, page)


def search(
    app: Celery,
    queue: str,
    text: str = "",
    stages: Sequence[Stage] = STAGES,
    *,
    task: str | None = None,
    tenant: str | None = None,
    most: int = 50,
    most_looked_at: int = 20_000,
) -> Found:
    """The first messages that match, in the order of `peek`. Running ones are `leased`.

    A message matches if it has every word of `text`: in its task's name, its tenant or its whole
    redacted arguments, or as the start of an id. `task` and `tenant` must match exactly.
    """
    check_exists(app, queue)
    words, found, looked_at, is_complete = words_in(text), list[Glimpse](), 0, True
    for held, stage in _held(app, queue, stages):
        if len(found) > most or looked_at == most_looked_at:
            is_complete = False
            break
        looked_at += 1
        shown = _summary(app, queue, held, whole=bool(words))
        one = _glimpse(held, stage, shown)
        if task in (None, one.task) and tenant in (None, one.tenant) and _has_words(one, words):
            found.append(_glimpse(held, stage, _summary(app, queue, held)) if words else one)
    marked = _with_revocations(app, found[:most])
    return Found(tuple(marked), looked_at, is_complete and len(found) <= most)


def _held(app: Celery, queue: str, stages: Sequence[Stage]) -> Iterator[tuple[Held, Stage]]:
    store = apps.link_of(app).store
    if queue.startswith(MAILBOX_PREFIX):
        for held in logged_in(store.session, queue) if "ready" in stages else ():
            yield held, "ready"
        return
    now = store.catalog.read().now
    for stage in dict.fromkeys(stages):
        for held in held_in(store.session, queue, stage, now):
            yield held, stage


def _summary(app: Celery, queue: str, held: Held, *, whole: bool = False) -> Summary:
    if queue.startswith(MAILBOX_PREFIX):
        return summarise_mail(app, held.envelope, whole=whole)
    return summarise(app, held.envelope, held.task_id, whole=whole)


def _has_words(one: Glimpse, words: Sequence[str]) -> bool:
    parts = (one.task, one.tenant, one.args, one.kwargs) if words else ()
    content = folded("\n".join(part for part in parts if part))
    return all(folded(word) in content or is_id(word, (one.id, one.task_id)) for word in words)


def _with_revocations(app: Celery, glimpses: Sequence[Glimpse]) -> list[Glimpse]:
    session = apps.link_of(app).store.session
    revoked = revocations.read(session, [one.task_id for one in glimpses])
    return [replace(one, revoked=True) if one.task_id in revoked else one for one in glimpses]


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
