"""Phrases that logs and findings share."""

from __future__ import annotations

from collections.abc import Sequence

_MOST_NAMED = 5


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
