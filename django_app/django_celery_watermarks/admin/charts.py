"""Lays a chart of time out, for `chart.html` to draw as SVG.

Lines are in a box of `WIDTH` by `HEIGHT` that the page stretches sideways. Labels are placed by
percentage outside that box, so that they keep their size on a phone.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from django.utils import dateformat

from django_celery_watermarks.admin.figures import local

WIDTH, HEIGHT = 1_000, 140

_MOST_TIMES = 6
_TIME_STEPS = [timedelta(minutes=n) for n in (2, 5, 10, 15, 60, 240, 360, 1_440, 2_880)]
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 21_600, 43_200)
# A mark this many times above every line would flatten them, so it is named but not drawn.
_FARTHEST_MARK = 10
# So that a short episode can still be seen on a long chart.
_NARROWEST_BAND = 4

Point = tuple[float, float | None]
"""A Unix time and a value. `None` leaves a gap."""


class Line(NamedTuple):
    label: str
    kind: str
    """The end of its CSS class."""
    points: Sequence[Point]
    is_filled: bool = False
    is_mark: bool = False
    outline: Sequence[Point] = ()
    """If given, it is drawn in place of a line through the points."""


class Band(NamedTuple):
    """A stretch of time that is drawn behind the lines."""

    label: str
    kind: str
    start: float
    end: float
    detail: str


@dataclass(frozen=True)
class Chart:
    title: str
    description: str
    """What it shows, for someone who cannot see it."""
    start: float
    end: float
    lines: Sequence[Line]
    bands: Sequence[Band]
    write: Callable[[float], str]
    is_of_seconds: bool = False

    def layout(self) -> dict[str, object]:
        """All its figures are text, which a template does not localise."""
        highest = max((_peak(line) for line in self.lines if not line.is_mark), default=0)
        drawn = [
            line
            for line in self.lines
            if not (line.is_mark and 0 < _FARTHEST_MARK * highest < _peak(line))
        ]
        levels = self._levels(max(map(_peak, drawn), default=0))
        top = levels[-1]
        return {
            "levels": [(f"{_y(level, top):.1f}", self.write(level)) for level in levels],
            "times": list(self._times()),
            "lines": [(line, *self._paths(line, top)) for line in drawn],
            "above": [(line, self.write(_peak(line))) for line in self.lines if line not in drawn],
            "bands": [(band, *self._extent(band)) for band in self.bands],
            "tips": list(self._tips()),
            "band_kinds": {band.kind: band.label for band in self.bands},
        }

    def _x(self, at: float) -> float:
        return WIDTH * min(max((at - self.start) / (self.end - self.start), 0), 1)

    def _levels(self, peak: float) -> list[float]:
        """Round values from zero to the first above the peak."""
        least = max(peak, 1) / 4
        tens = 10 ** math.floor(math.log10(least))
        step = next(tens * n for n in (1, 2, 5, 10) if tens * n >= least)
        if self.is_of_seconds and least > 1:
            step = next(
                (n for n in _ROUND_SECONDS if n >= least), 86_400 * math.ceil(least / 86_400)
            )
        elif not self.is_of_seconds:
            step = max(step, 1)
        return [step * n for n in range(math.ceil(max(peak, 1) * 1.02 / step) + 1)]

    def _times(self) -> Iterator[tuple[str, str]]:
        span = timedelta(seconds=self.end - self.start)
        step = next((one for one in _TIME_STEPS if span / one < _MOST_TIMES), _TIME_STEPS[-1])
        moment = local(self.start).replace(hour=0, minute=0, second=0, microsecond=0)
        while (at := moment.timestamp()) <= self.end:
            if at >= self.start:
                label = dateformat.format(moment, "D j" if step.days else "H:i")
                yield f"{self._x(at) / WIDTH:.2%}", label
            moment += step

    def _paths(self, line: Line, top: float) -> tuple[str, str]:
        """Its stroke, and the area under it."""
        stroke, area = "", ""
        for is_gap, points in itertools.groupby(
            line.outline or line.points, lambda point: point[1] is None
        ):
            if not is_gap:
                run = [(f"{self._x(at):.1f}", f"{_y(n or 0, top):.1f}") for at, n in points]
                through = "L".join(map(",".join, run))
                # `h0` gives a lone point a dot.
                stroke += f"M{through}h0"
                area += f"M{through}V{HEIGHT}H{run[0][0]}Z" * line.is_filled
        return stroke, area

    def _tips(self) -> Iterator[tuple[str, str, str]]:
        """For each time, the strip in which the pointer shows its figures."""
        values: dict[float, list[str]] = {}
        for line in self.lines:
            for at, value in () if line.is_mark else line.points:
                if value is not None:
                    values.setdefault(at, []).append(f"{line.label} {self.write(value)}")
        times = sorted(values)
        reach = max((b - a for a, b in itertools.pairwise(times)), default=60) / 2
        for at in times:
            left, when = self._x(at - reach), dateformat.format(local(at), "D H:i")
            width = self._x(at + reach) - left
            yield f"{left:.1f}", f"{width:.1f}", "\n".join([when, *values[at]])

    def _extent(self, band: Band) -> tuple[str, str]:
        width = max(self._x(band.end) - self._x(band.start), _NARROWEST_BAND)
        return f"{min(self._x(band.start), WIDTH - width):.1f}", f"{width:.1f}"


def _peak(line: Line) -> float:
    return max((value for _, value in line.points if value is not None), default=0)


def _y(value: float, top: float) -> float:
    return HEIGHT * (1 - value / top)
