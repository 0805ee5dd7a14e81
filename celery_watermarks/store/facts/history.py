"""Reads a queue's history, which `lua/include/facts/points.lua` keeps, and frees old facts."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from celery_watermarks.facts import History, HistoryPoint, Override, Span
from celery_watermarks.limits import matching
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.facts.histograms import percentiles_in
from celery_watermarks.store.keys import unescape
from celery_watermarks.store.redis.server import command
from celery_watermarks.store.session import Session

MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 604_800

_POINT = struct.Struct("<IIIffIIII3s")
_SPAN = struct.Struct("<dd")
_QUEUES_AT_ONCE = 50


class _Stored(NamedTuple):
    at: int
    first_depth: int
    depth: int
    first_age_ms: float
    age_ms: float
    sent: int
    refused: int
    acknowledged: int
    buried: int
    waits: bytes


def read(session: Session, queue: str, seconds: float) -> History:
    step = MINUTE if seconds <= DAY else HOUR
    call = session.call("facts/read_history", queue, "no-writes", step_ms=step * 1000)
    now_ms, began_ms, points, past, open_ms = session.server.run(call)
    now = now_ms / 1000
    since, last = now - min(seconds, WEEK), int(now // step * step)
    first = min(max(int(since // step + 1), began_ms // 1000 // step) * step, last)
    stored = {one.at: one for one in map(_Stored._make, _POINT.iter_unpack(points))}
    episodes = [Span(start / 1000, end / 1000) for start, end in _SPAN.iter_unpack(past)]
    if open_ms:
        is_joined = episodes and open_ms / 1000 - (episodes[-1].end or 0) < MINUTE
        episodes.append(Span(episodes.pop().start if is_joined else open_ms / 1000, None))
    return History(
        queue,
        step,
        now,
        tuple(_backwards(stored, last, first, step))[::-1] if began_ms else (),
        tuple(span for span in episodes if (span.end or now) > since),
        tuple(span for span in _overrides(session, queue, now) if (span.end or now) > since),
    )


def forget_old(session: Session, queues: Sequence[str]) -> None:
    for some in chunks(queues, _QUEUES_AT_ONCE):
        session.server.run_all([session.call("facts/forget", queue) for queue in some])


def _backwards(
    stored: dict[int, _Stored], last: int, first: int, step: int
) -> Iterator[HistoryPoint]:
    """In a gap nothing happened, so it had the depth with which the next point began."""
    following = stored[last]
    for at in range(last, first - 1, -step):
        if one := stored.get(at):
            following, counts = one, (one.sent, one.refused, one.acknowledged, one.buried)
            age = round(one.age_ms / 1000, 1)
            yield HistoryPoint(at, one.depth, age, *counts, percentiles_in(one.waits))
        else:
            age = following.first_age_ms / 1000 - (following.at - at - step)
            yield HistoryPoint(at, following.first_depth, round(max(age, 0), 1))


def _overrides(session: Session, queue: str, now: float) -> list[Span]:
    """From the log of `lua/override.lua`. The next change to its pattern cuts an override short."""
    spans, changed_at = [], dict[str, float]()
    for line in reversed(session.server.run(command("LRANGE", session.keys.overridden, 0, -1))):
        at_ms, field, entry = line.split(b" ", 2)
        pattern, start = unescape(field.partition(b":")[2]), int(at_ms) / 1000
        if entry and matching(queue, [pattern]):
            ends_ms, _, limits = entry.partition(b" ")
            override = Override(pattern, json.loads(limits), int(ends_ms) / 1000)
            end = min(override.ends_at, changed_at.get(pattern, override.ends_at))
            spans.append(Span(start, end if end <= now else None, override))
        changed_at[pattern] = start
    return spans[::-1]
