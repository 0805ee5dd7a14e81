"""A queue's history as three charts, of depth, traffic and waits, and as a table."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from celery_watermarks.facts import History, HistoryPoint, QueueStatus, Span
from celery_watermarks.limits import Limits, matching
from django_celery_watermarks.admin import figures, limit_words
from django_celery_watermarks.admin.charts import Band, Chart, Line, Point

# A rate over less time than this would jump about at the start of each minute.
_SHORTEST_RATE_SECONDS = 10


class Period(NamedTuple):
    name: str
    seconds: int
    step: int
    """The seconds that one point stands for."""


PERIODS = {
    "15m": Period("15 minutes", 900, 60),
    "hour": Period("hour", 3_600, 60),
    "day": Period("day", 86_400, 600),
    "week": Period("week", 604_800, 3_600),
}


class Step(NamedTuple):
    """One point of the charts: the highest depth and waits in it, and its rates a second."""

    start: float
    end: float
    depth: int
    oldest: float
    median: float | None
    p95: float | None
    accepted: float | None
    refused: float | None
    done: float | None
    buried: float | None

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


@dataclass(frozen=True)
class Timeline:
    status: QueueStatus
    configured: Limits
    """The queue's limits without any override."""
    history: History
    period: Period

    @property
    def start(self) -> float:
        return self.history.now - self.period.seconds

    @cached_property
    def steps(self) -> list[Step]:
        groups = itertools.groupby(self.history.points, lambda point: point.at // self.period.step)
        steps = [self._step(list(points)) for _, points in groups]
        return [step for step in steps if step.middle >= self.start]

    @cached_property
    def bands(self) -> list[Band]:
        spans = [span for span in self._spans() if (span.end or self.history.now) > self.start]
        return [self._band(span) for span in spans]

    def charts(self) -> list[Chart]:
        status, now, past = self.status, self.history.now, f"In the past {self.period.name}"
        depth = [*self._points("depth"), (now, status.depth)]
        # As steps, since a slope would rise before the episode that it caused.
        stairs = [(at, step.depth) for step in self.steps for at in (step.start, step.end)]
        oldest = [*self._points("oldest"), (now, status.oldest_age)]
        refused = sum(point.refused for point in self.history.points)
        sent = sum(point.sent for point in self.history.points)
        return [
            self._chart(
                "Depth",
                f"{past} it was {_highest(depth):,} at most, and is now {status.depth:,}.",
                figures.short,
                Line("Highest depth", "main", depth, is_filled=True, outline=[*stairs, depth[-1]]),
                *self._marks("soft", "hard"),
            ),
            self._chart(
                "Messages a second",
                f"{past} it accepted {sent:,} and refused {refused:,}.",
                figures.short,
                Line("Accepted", "main", self._points("accepted")),
                Line("Refused", "bad", self._points("refused"), is_filled=True),
                Line("Done", "good", self._points("done")),
                Line("Buried", "plain", self._points("buried")),
            ),
            self._chart(
                "Waits",
                f"{past} the oldest message waited {figures.seconds(_highest(oldest))} at most.",
                figures.seconds,
                Line("Median", "main", self._points("median"), is_filled=True),
                Line("95th percentile", "good", self._points("p95")),
                Line("Oldest message", "plain", oldest),
                *self._marks("soft_wait", "hard_wait"),
            ),
        ]

    def _chart(self, title: str, words: str, write: Callable[[float], str], *lines: Line) -> Chart:
        span = (self.start, self.history.now)
        return Chart(title, words, *span, lines, self.bands, write, write is figures.seconds)

    def _points(self, name: str) -> list[Point]:
        return [(step.middle, getattr(step, name)) for step in self.steps]

    def _step(self, points: Sequence[HistoryPoint]) -> Step:
        start = points[0].at
        length = min(points[-1].at + self.history.step, self.history.now) - start
        waits = [point.wait for point in points if point.wait]

        def rate(name: str) -> float | None:
            total: int = sum(getattr(point, name) for point in points)
            return total / length if length >= _SHORTEST_RATE_SECONDS else None

        return Step(
            start,
            start + length,
            max(point.depth for point in points),
            max(point.oldest_age for point in points),
            max((wait.p50 for wait in waits), default=None),
            max((wait.p95 for wait in waits), default=None),
            *map(rate, ("sent", "refused", "acknowledged", "buried")),
        )

    def _spans(self) -> list[Span]:
        return [*self.history.episodes, *self.history.overrides]

    def _band(self, span: Span) -> Band:
        until = f"to {figures.moment(span.end)}" if span.end else "until now"
        detail, end = f"from {figures.moment(span.start)} {until}", span.end or self.history.now
        if not span.override:
            return Band("Episode", "episode", span.start, end, detail)
        detail += f": {limit_words.of_queue(span.override.limits)}"
        return Band("Override", "override", span.start, end, detail)

    def _marks(self, soft: str, hard: str) -> list[Line]:
        """Each steps up or down where an override began or ended."""
        now = self.history.now
        changes = {at for span in self.history.overrides for at in (span.start, span.end) if at}
        times = [self.start, *sorted(at for at in changes if self.start < at < now), now]
        stretches = [(ends, self._limits_at(ends[0])) for ends in itertools.pairwise(times)]
        lines = []
        for label, kind, key in (("Soft mark", "soft", soft), ("Hard mark", "hard", hard)):
            points = [(at, getattr(limits, key)) for ends, limits in stretches for at in ends]
            if any(value is not None for _, value in points):
                lines.append(Line(label, kind, points, is_mark=True))
        return lines

    def _limits_at(self, at: float) -> Limits:
        in_force = {
            span.override.pattern: span.override.limits
            for span in self.history.overrides
            if span.override and span.start <= at < (span.end or self.history.now)
        }
        changes = {}
        for pattern in reversed(matching(self.status.name, in_force)):
            changes.update(in_force[pattern])
        return self.configured.overridden(changes)


def _highest(points: Sequence[Point]) -> float:
    return max(value or 0 for _, value in points)
