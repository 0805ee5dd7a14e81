"""Reads from a page's address which letters it means, and offers the choices."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Sum
from django.http import QueryDict
from django.utils import timezone
from django.utils.http import urlencode

from celery_watermarks import units
from django_celery_watermarks.letters import rows
from django_celery_watermarks.letters.criteria import NAMES, Criteria
from django_celery_watermarks.text import storable, storable_name

PARAMETERS = (*NAMES, "buried", "until", "q")

_AGES = {
    "15m": "Past 15 minutes",
    "1h": "Past hour",
    "24h": "Past 24 hours",
    "7d": "Past 7 days",
}
_MOST_CHOICES = 25


class NoTime(IncorrectLookupParameters):
    """What was typed for a time cannot be read."""


def criteria_in(query: QueryDict) -> Criteria:
    alias = rows.home()
    names: dict[str, Any] = {
        name: storable_name(query.get(name, ""), alias) for name in NAMES if name in query
    }
    return Criteria(
        **names,
        since=_moment(query.get("buried", "")),
        until=_moment(query.get("until", "")),
        text=storable(query.get("q", ""), alias).strip(),
    )


def _moment(typed: str) -> float | None:
    if not typed:
        return None
    if (moment := units.moment_in(typed, timezone.get_current_timezone())) is None:
        raise NoTime(f"{typed!r} is no time. {units.HOW_TO_GIVE_A_MOMENT}")
    return moment


@dataclass(frozen=True)
class Menu:
    """One filter above the list."""

    title: str
    chosen: str | None
    choices: list[tuple[str, str]]
    """The label and the query of each."""
    fields: list[tuple[str, str, str]]
    """The name, label and value of each box to type in."""
    others: list[tuple[str, str]]
    """The parameters that its boxes leave as they are."""


def menus(query: QueryDict, criteria: Criteria) -> list[Menu]:
    def menu(title: str, chosen: str | None, labels: dict[str, str], **boxes: str) -> Menu:
        own = list(boxes) or [title.lower()]
        others = [(k, str(v)) for k, v in query.items() if k not in (*own, "p", "e")]
        choices = [("All", urlencode(others))]
        choices += [(label, urlencode([*others, (own[0], at)])) for at, label in labels.items()]
        fields = [(name, label, query.get(name, "")) for name, label in boxes.items()]
        return Menu(title, chosen, choices, fields, others)

    return [
        *(
            menu(name.title(), _label(getattr(criteria, name)), _commonest(criteria, name))
            for name in ("queue", "reason", "task", "exception")
        ),
        menu("Tenant", _label(criteria.tenant), {"": "(none)"}, tenant="Name"),
        menu("Buried", _period(query), _AGES, buried="Since", until="Until"),
    ]


def _commonest(criteria: Criteria, name: str) -> dict[str, str]:
    """Of those that the other names leave."""
    others = replace(criteria, **{name: None}).tallies()  # type: ignore[arg-type]
    counted = others.values_list(name).annotate(all=Sum("letters")).order_by("-all", name)
    return {value: value or "(none)" for value, _ in sorted(counted[:_MOST_CHOICES])}


def _label(value: str | None) -> str | None:
    return "(none)" if value == "" else value


def _period(query: QueryDict) -> str | None:
    since, until = query.get("buried", ""), query.get("until", "")
    if since in _AGES and not until:
        return _AGES[since]
    ends = [f"{word} {typed}" for word, typed in (("since", since), ("until", until)) if typed]
    return ", ".join(ends) or None
