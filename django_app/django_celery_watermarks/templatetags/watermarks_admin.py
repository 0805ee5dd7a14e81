"""How the admin's pages write figures and names."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from celery_watermarks import units, wording
from django_celery_watermarks.text import storable

register = template.Library()
register.filter("text", storable)
register.filter("size", units.size)
register.filter("duration", units.duration)


@register.filter
def dotted(name: str) -> str:
    """A task's name, which a narrow column then breaks at its dots."""
    *modules, last = (name or "(no task)").split(".")
    return format_html("{}{}", format_html_join("", "{}.<wbr>", ([m] for m in modules)), last)


@register.filter
def some(names: Iterable[str]) -> str:
    return wording.some_of(sorted(names))


@register.filter
def number(value: int) -> str:
    return f"{value:,}"


@register.filter
def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 99.95 or per_second < 0.05 else f"{per_second:.1f}"


@register.filter
def age(moment: datetime) -> str:
    return units.duration(max((timezone.now() - moment).total_seconds(), 0))
