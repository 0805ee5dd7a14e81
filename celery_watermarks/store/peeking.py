"""Lists the messages that a queue holds, and changes nothing."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from celery_watermarks.records import STEPS_PER_LANE
from celery_watermarks.store.redis import oversize
from celery_watermarks.store.redis.server import command
from celery_watermarks.store.session import Session, split_message

Stage = Literal["ready", "blocked", "leased", "scheduled"]
Cause = Literal["order", "throttle", "pause"]

_PAGE = 100
# The prefixes of `lua/include/flow/lines.lua`.
_CAUSES: dict[str, Cause | None] = {
    "wR": None,
    "wG": "throttle",
    "wP": "pause",
    "l": "throttle",
    "o": "order",
}


class Held(NamedTuple):
    id: str
    at: float
    """When it was sent or fell due, when its lease lapses, or when it is due."""
    lane: float | None
    task_id: str
    envelope: bytes
    blocked_by: Cause | None = None
    gate: str = ""
    """The gate at which it waits (see flows.py). Empty if it is behind other messages."""


def held_in(session: Session, queue: str, stage: Stage, now: float) -> Iterator[Held]:
    """Ready ones come by priority, then those that are due but not yet moved.

    Within a priority the plain ones come first and then each tenant's, all oldest first.
    """
    now_ms = int(now * 1000)
    if stage == "blocked":
        for prefix in ("wG", "wP", "l", "o"):
            yield from _in_lines(session, queue, prefix)
        return
    if stage == "ready":
        ready = (_ready_in(session, queue), _in_lines(session, queue, "wR"))
        yield from heapq.merge(*ready, key=lambda held: held.lane or 0)
        timed = by_time(session, queue, "scheduled", high=now_ms)
    else:
        timed = by_time(
            session, queue, stage, low=now_ms + 1 if stage == "scheduled" else -math.inf
        )
    for id, at_ms, stored in timed:
        yield Held(id, at_ms / 1000, None, *split_message(stored))


def by_time(
    session: Session, queue: str, part: str, low: float = -math.inf, high: float = math.inf
) -> Iterator[tuple[str, float, bytes]]:
    """The id, time and message of each that is `leased` or `scheduled`, soonest first."""
    messages, *indexes = session.keys.of_queue(queue, ("messages", part, f"flow_{part}"))
    walks = [session.walk(index, messages, low, high) for index in indexes]
    return iter(heapq.merge(*walks, key=lambda found: found[1]))


def _in_lines(session: Session, queue: str, prefix: str) -> Iterator[Held]:
    messages, after = session.keys.part(queue, "messages"), b""
    list_lines = partial(session.call, "list_lines", queue, "no-writes", prefix=prefix, most=_PAGE)
    cause = _CAUSES[prefix]
    while page := session.server.run(list_lines(after=after)):
        found = oversize.read_values(session.server, messages, [id for id, *_ in page])
        for (id, _, rank, sent_ms, gate), stored in zip(page, found, strict=True):
            if stored is not None:
                at, lane = float(sent_ms) / 1000, rank / STEPS_PER_LANE
                yield Held(id.decode(), at, lane, *split_message(stored), cause, gate.decode())
        after = page[-1][1]


def _ready_in(session: Session, queue: str) -> Iterator[Held]:
    messages, after = session.keys.part(queue, "messages"), ""
    list_ready = partial(session.call, "list_ready", queue, flags="no-writes", most=_PAGE)
    while page := session.server.run(list_ready(after=after)):
        found = oversize.read_values(session.server, messages, [id for id, *_ in page])
        for (id, _, lane, sent_ms), stored in zip(page, found, strict=True):
            if stored is not None:
                yield Held(id.decode(), float(sent_ms) / 1000, lane, *split_message(stored))
        after = page[-1][1]


def logged_in(session: Session, mailbox: str) -> Iterator[Held]:
    log, start = session.keys.part(mailbox, "log"), b"-"
    while page := session.server.run(command("XRANGE", log, start, "+", "COUNT", _PAGE)):
        for cursor, (_, envelope) in page:
            yield Held(cursor.decode(), int(cursor.partition(b"-")[0]) / 1000, None, "", envelope)
        start = b"(" + page[-1][0]
