"""Recovers the arguments that Celery cut short in a message's `argsrepr` or `kwargsrepr`.

Celery keeps 1,024 characters and three levels of nesting there. A sender may put any other text in
its place to hide the arguments, and nothing in the message says which has happened. So the body is
shown only if Celery would have made this very text from it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from celery.utils.saferepr import saferepr

_CELERYS_LENGTH = 1_024
_CELERYS_LEVELS = 3
_CUT = "..."
# JSON makes a list of each tuple, and a string of each key.
_LOST_IN_JSON = str.maketrans("()", "[]", "'")
# Those of Kombu's types that can be rebuilt without running an app's own decoder.
_TYPES: dict[str, Callable[[Any], object]] = {
    "bytes": str.encode,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "decimal": Decimal,
    "time": time.fromisoformat,
    "uuid": lambda value: UUID(value["hex"]),
}


def uncut(shown: object, value: object) -> object:
    """The whole of `value`, which is from a JSON body, if `shown` is Celery's summary of it."""
    if not isinstance(shown, str) or _CUT not in shown or not isinstance(value, list | dict):
        return shown
    with suppress(RecursionError):
        typed = _typed(value)
        if isinstance(typed, list) and shown.startswith("("):
            typed = tuple(typed)
        if _comparable(saferepr(typed, _CELERYS_LENGTH, _CELERYS_LEVELS)) == _comparable(shown):
            return repr(typed)
    return shown


def _comparable(text: str) -> str:
    return text.translate(_LOST_IN_JSON).replace(",]", "]")


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"__type__", "__value__"}:
        with suppress(ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
            return _TYPES[value["__type__"]](value["__value__"])
    return {key: _typed(item) for key, item in value.items()}
