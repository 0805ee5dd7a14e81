"""How the admin's pages write figures and names."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from celery_watermarks import units, wording
from django_celery_watermarks.admin import figures, limit_words
from django_celery_watermarks.text import storable, storable_name

register = template.Library()
register.filter("text", storable)
register.filter("size", units.size)
register.filter("duration", units.duration)
register.filter("key", storable_name)
register.filter("rate", figures.rate)
register.filter("seconds", figures.seconds)
register.filter("percentiles", figures.percentiles)
register.filter("roughly", figures.roughly)
register.filter("share", figures.share)
register.filter("moment", figures.moment)
register.filter("allowance", limit_words.of_throttle)
register.filter("limits", limit_words.of_queue)


@register.filter
def dotted(name: str) -> str:
    """A task's name, which a narrow column then breaks at its dots."""
    *modules, last = re.split(r"\.(?=[^\W\d])", storable(name or "(no task)"))
    return format_html("{}{}", format_html_join("", "{}.<wbr>", ([m] for m in modules)), last)


@register.filter
def some(names: Iterable[str]) -> str:
    return wording.some_of(sorted(names))


@register.filter
def number(value: int) -> str:
    return f"{value:,}"


@register.filter
def age(moment: datetime) -> str:
    return units.duration(max((timezone.now() - moment).total_seconds(), 0))


@register.filter
def since(at: float) -> str:
    return units.duration(max(time.time() - at, 0))


@register.filter
def until(at: float) -> str:
    return units.duration(max(at - time.time(), 0))
