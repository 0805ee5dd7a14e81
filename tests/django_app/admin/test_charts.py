"""The charts of a history that is longer than a test could wait for."""

import re

import pytest
from django.template.loader import render_to_string
from django.utils import translation

from celery_watermarks.facts import History, HistoryPoint, Override, Percentiles, Span
from celery_watermarks.limits import Limits
from django_celery_watermarks.admin.queue_charts import PERIODS, Timeline
from tests.django_app.helpers import on_sqlite

NOW = 1_800_000_000


@on_sqlite
@pytest.mark.parametrize(("past", "step", "drawn"), [("day", 60, 144), ("week", 3_600, 168)])
def test_a_stall_leaves_a_gap_in_the_waits_and_the_marks_follow_overrides(site, past, step, drawn):
    period = PERIODS[past]
    start, stall = NOW - period.seconds, range(NOW - 7_200, NOW - 3_600)
    points = [
        HistoryPoint(at, 900, at - stall.start, sent=2 * step)
        if at in stall
        else HistoryPoint(at, 10, 1, sent=2 * step, wait=Percentiles(0.5, 1, 2))
        for at in range(start, NOW, step)
    ]
    overrides = [
        Span(start - 60, NOW - 600, Override("*", {"hard": 2_000}, NOW - 600)),
        Span(NOW - 900, NOW - 300, Override("celery", {"hard": None}, NOW)),
    ]
    history = History("celery", step, NOW, tuple(points), (), tuple(overrides))
    timeline = Timeline(site.status(), Limits(hard=1_000).with_ceilings(), history, period)

    depth, _, waits = timeline.charts()

    assert [one.accepted for one in timeline.steps] == [2] * drawn
    assert [mark for _, mark in depth.lines[-1].points[::2]] == [2_000, None, None, 1_000]
    strokes = {line.label: stroke.count("M") for line, stroke, _ in waits.layout()["lines"]}
    assert strokes == {"Median": 2, "95th percentile": 2, "Oldest message": 1}
    # SVG needs a decimal point, whatever the reader's language.
    with translation.override("de"):
        page = render_to_string("admin/watermarks/chart.html", {"layout": depth.layout()})
    assert not re.search(r' (x|y|x1|y1|width)="[^"]*,', page)
