"""Durations and moments, as people type them."""

from __future__ import annotations

import re
import time
from typing import Any

import click
from dateutil.parser import isoparse

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_PART = r"(\d{1,9}(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)\s*"


def seconds_in(typed: str) -> float | None:
    """`90s`, `2 hours`, `1h30m`."""
    text = typed.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", text, re.ASCII):
        return None
    parts = re.findall(r"([\d.]+)\s*([a-z])", text)
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts)


class Moment(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A time as a Unix timestamp. One without a zone is local."""

    name = "when"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if (seconds := seconds_in(str(value))) is not None:
            return time.time() - seconds
        try:
            return float(isoparse(str(value).strip()).timestamp())
        except (OverflowError, ValueError):
            self.fail(f"{value!r} is no time. Give an age such as 2h, or 2026-01-31T09:00Z.")


class Duration(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """In seconds. A bare number is seconds."""

    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        seconds = seconds_in(str(value)) or seconds_in(f"{value}s")
        if not seconds:
            self.fail(f"{value!r} is no duration. Give one such as 90s, 15m or 1h30m.")
        return seconds
