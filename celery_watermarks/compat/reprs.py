"""Describes a task's arguments or result as Celery's `saferepr` does, in a fifth of the time.

Celery's machinery is made for large and nested values, and most are neither. The answers are the
same, so this does no harm to another app in the process.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from celery_watermarks.compat.checking import require

_MOST_ITEMS, _LONGEST_TEXT, _MOST_BITS = 20, 200, 128
_SHOWN_AS_THEY_ARE = frozenset({float, bool, type(None)})


def speed_up(module: ModuleType) -> None:
    """For a module of Celery's that has imported `saferepr`."""
    require(module, "saferepr", "maxlen", "maxlevels")
    original = module.saferepr

    def saferepr(o: Any, maxlen: int | None = None, maxlevels: int = 3, seen: Any = None) -> Any:
        if seen is None and _is_flat(o) and len(text := repr(o)) < (maxlen or 0):
            return text
        return original(o, maxlen, maxlevels, seen)

    module.saferepr = saferepr  # type: ignore[attr-defined]


def _is_flat(value: Any) -> bool:
    """Whether it is so small and plain that Python's `repr` says what Celery's would."""
    kind = type(value)
    if kind not in (tuple, list, dict):
        value = (value,)
    elif len(value) > _MOST_ITEMS:
        return False
    elif kind is dict:
        value = (*value, *value.values())
    for item in value:
        if type(item) is int and item.bit_length() <= _MOST_BITS:
            continue
        if type(item) not in _SHOWN_AS_THEY_ARE and not (
            type(item) is str
            and len(item) <= _LONGEST_TEXT
            and item.isprintable()
            and "'" not in item
            and "\\" not in item
        ):
            return False
    return True
