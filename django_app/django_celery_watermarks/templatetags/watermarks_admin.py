"""How the admin's pages write figures and names."""

from __future__ import annotations

from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from django_celery_watermarks.text import storable

register = template.Library()
register.filter("text", storable)


@register.filter
def dotted(name: str) -> str:
    """A task's name, which a narrow column then breaks at its dots."""
    *modules, last = (name or "(no task)").split(".")
    return format_html("{}{}", format_html_join("", "{}.<wbr>", ([m] for m in modules)), last)


@register.filter
def number(value: int) -> str:
    return f"{value:,}"


@register.filter
def size(amount: float) -> str:
    """In powers of 1,000, as limits are written."""
    for unit in ("B", "kB", "MB", "GB"):
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} TB"


@register.filter
def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 99.95 or per_second < 0.05 else f"{per_second:.1f}"


@register.filter
def duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


@register.filter
def age(moment: datetime) -> str:
    return duration(max((timezone.now() - moment).total_seconds(), 0))
