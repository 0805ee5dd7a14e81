"""Form fields for figures as a person types them, and the same figures written back unrounded."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django import forms

from celery_watermarks import ConfigurationError, units, values
from celery_watermarks.limits import parse_changes
from celery_watermarks.producer.throttles import starts_a_second

_LONGEST_SECONDS = 30 * 24 * 60 * 60
_SIZES = {"GB": 10**9, "MB": 10**6, "GiB": 2**30, "MiB": 2**20, "kB": 10**3}
_PERIODS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}


def exact_size(size: int) -> str:
    exact = (f"{size // each}{unit}" for unit, each in _SIZES.items() if size % each == 0)
    return next(exact, str(size))


def exact_time(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds % _PERIODS[unit] == 0), "s")
    return f"{seconds / _PERIODS[unit]:.12g}{unit}"


def exact_rate(per_second: float) -> str:
    """In the shortest period that gives a whole number, as in `100/m`."""
    for unit, seconds in _PERIODS.items():
        if math.isclose(starts := per_second * seconds, round(starts)):
            return f"{round(starts)}/{unit}"
    return f"{per_second:.12g}/s"


class Count(forms.IntegerField):
    """A text box, since a browser would refuse "10,000" in a number's, or drop what was typed."""

    widget = forms.TextInput(attrs={"inputmode": "numeric"})
    default_error_messages = {"invalid": "Give a whole number, such as 10,000."}  # noqa: RUF012

    def __init__(self, *, least: int = 0, **options: Any) -> None:
        super().__init__(required=False, min_value=least, max_value=values.LARGEST, **options)

    def to_python(self, value: Any) -> int | None:
        groups = str(value or "").replace(",", " ").split()
        # Only between thousands: "1,5" is not fifteen.
        is_grouped = all(len(group) == 3 for group in groups[1:])
        return super().to_python("".join(groups) if is_grouped else value)

    def prepare_value(self, value: Any) -> Any:
        return f"{value:,}" if isinstance(value, int) else value


class _Typed(forms.Field):
    """An empty one is `None`."""

    how_to_give: str

    def __init__(self, *, required: bool = False, **options: Any) -> None:
        super().__init__(required=required, **options)

    def read(self, typed: str) -> Any:
        """Raises `ConfigurationError` or `ValueError` for what it cannot read."""
        raise NotImplementedError

    def write(self, value: Any) -> str:
        raise NotImplementedError

    def to_python(self, value: Any) -> Any:
        typed = str(value or "").strip()
        with suppress(ConfigurationError, ValueError):
            return self.read(typed) if typed else None
        raise forms.ValidationError(self.how_to_give)

    def prepare_value(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else self.write(value)


class Size(_Typed):
    how_to_give = "Give a size such as 200MB or 1.5GB, up to 10TB."

    def read(self, typed: str) -> int:
        return values.size("The size", typed)

    def write(self, value: int) -> str:
        return exact_size(value)


class Wait(_Typed):
    how_to_give = "Give a time such as 30s, 5m or 1h."

    def read(self, typed: str) -> float:
        return values.seconds("The wait", units.seconds_in(typed), least=0.001)

    def write(self, value: float) -> str:
        return exact_time(value)


class Lasting(_Typed):
    """How long an override holds."""

    how_to_give = "Give a time such as 30m, 2h or 1d, up to 30 days."

    def __init__(self) -> None:
        help_text = "Such as 30m, 2h or 1d; at most 30 days."
        super().__init__(required=True, label="For how long", initial="1h", help_text=help_text)

    def read(self, typed: str) -> float:
        return values.number("Its length", units.seconds_in(typed), 1, _LONGEST_SECONDS)


class Rate(_Typed):
    how_to_give = "Give a rate above zero, such as 10/s, 100/m or 5/h."

    def read(self, typed: str) -> float:
        return starts_a_second("The rate", typed)

    def write(self, value: float) -> str:
        return exact_rate(value)


class Weights(_Typed):
    """A line for each tenant, as in `acme: 3`. A name that a line cannot hold is in JSON."""

    widget = forms.Textarea(attrs={"rows": 3, "cols": 30})
    how_to_give = "Give a line such as acme: 3 for each tenant, with a weight from 0.01 to 100."

    def read(self, typed: str) -> Any:
        weights = {}
        for line in filter(str.strip, typed.splitlines()):
            name, weight = (part.strip() for part in line.rsplit(":", 1))
            weights[json.loads(name) if name.startswith('"') else name] = float(weight)
        return parse_changes("The form", {"tenant_weights": weights})["tenant_weights"]

    def write(self, value: Mapping[str, float]) -> str:
        def shown(name: str) -> str:
            is_plain = name.isprintable() and name == name.strip() and not name.startswith('"')
            return name if is_plain else json.dumps(name)

        return "\n".join(f"{shown(name)}: {weight:.12g}" for name, weight in value.items())
