"""Limits in a person's words, for the pages and the log."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from celery_watermarks import wording
from celery_watermarks.records import Allowance
from django_celery_watermarks.admin.typed import exact_rate, exact_size, exact_time


def _turns(weights: Mapping[str, float]) -> str:
    return f"turns of {wording.some_of([f'{n:g} for {name!r}' for name, n in weights.items()])}"


# How to say a limit's value, and that it has none.
_WORDS: dict[str, tuple[Callable[[Any], str], str]] = {
    "soft": ("soft mark {:,}".format, "no soft mark"),
    "hard": ("hard mark {:,}".format, "no hard mark"),
    "hard_bytes": (lambda size: f"at most {exact_size(size)}", "any size"),
    "soft_wait": (lambda wait: f"warn at a wait of {exact_time(wait)}", "no warning of waits"),
    "hard_wait": (lambda wait: f"refuse at a wait of {exact_time(wait)}", "any wait"),
    "tenant_hard": ("at most {:,} for one tenant".format, "no cap on a tenant"),
    "tenant_weights": (_turns, "equal turns"),
}


def of_queue(limits: Mapping[str, Any]) -> str:
    def said(key: str, value: Any) -> str:
        if key not in _WORDS:
            return f"{key} {value}"
        say, without = _WORDS[key]
        return without if value is None else say(value)

    return ", ".join(said(*limit) for limit in limits.items())


def of_throttle(allowance: Allowance) -> str:
    rate, concurrency, burst = allowance
    parts = [exact_rate(rate) + f" in bursts of {burst:,}" * (burst > 1)] if rate else []
    if concurrency is not None:
        parts.append(f"{concurrency:,} at once")
    return ", ".join(parts) or "no limit"
