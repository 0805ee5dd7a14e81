"""How the pages write rates, times and shares."""

from __future__ import annotations

from datetime import datetime

from django.utils import dateformat, timezone

from celery_watermarks import units
from celery_watermarks.facts import Percentiles


def rate(per_second: float | None) -> str:
    if per_second is None:
        return "-"
    if 0.005 <= per_second < 0.095:
        return f"{per_second:.2f}"
    return f"{per_second:.1f}" if 0.095 <= per_second < 99.95 else f"{per_second:,.0f}"


def seconds(length: float | None) -> str:
    """Like `units.duration`, but finer for a short time."""
    if length is None:
        return "-"
    if 0 < length < 0.9995:
        return f"{max(length * 1000, 1):.0f} ms"
    return f"{length:.2g} s" if length < 9.95 else units.duration(length)


def percentiles(times: Percentiles | None) -> str:
    """To two figures, since they are not known more exactly."""
    rounded = [float(f"{one:.2g}") for one in (times.p50, times.p95, times.p99)] if times else []
    return " / ".join(seconds(one).replace(" ", "\N{NO-BREAK SPACE}") for one in rounded) or "-"


def roughly(estimate: int) -> str:
    return f"about {float(f'{estimate:.2g}'):,.0f}"


def short(number: float) -> str:
    """For the side of a chart, where a phone has room for six characters."""
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= max(size, 100_000):
            return f"{number / size:.3g}{unit}"
    return rate(number).removesuffix(".0")


def share(part: float, whole: float) -> str:
    """Only all of it is 100%, and only none is 0%."""
    if not 0 < part < whole:
        return "100%" if part else "0%"
    return f"{min(part / whole, 0.99):.0%}" if part >= whole / 100 else "<1%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def local(at: float) -> datetime:
    """A Unix time, in the site's time zone."""
    return datetime.fromtimestamp(at, timezone.get_current_timezone())


def moment(at: float) -> str:
    """With its date, unless that is today."""
    when = local(at)
    is_today = when.date() == datetime.now(when.tzinfo).date()
    return dateformat.format(when, "H:i:s T" if is_today else "Y-m-d H:i T")
