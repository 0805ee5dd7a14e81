"""Reads option values as people type them, in code or in an environment variable."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import NoReturn
from uuid import UUID

from celery_watermarks.errors import ConfigurationError

# Scripts read limits through cjson, which keeps 14 digits; a ceiling doubles a limit.
LARGEST = 10**13
LONGEST_SECONDS = 10 * 365 * 86_400

_WHOLE = r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*)"
_COUNT = re.compile(_WHOLE, re.ASCII)
_SIZE = re.compile(rf"({_WHOLE}(?:\.\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?", re.ASCII)
_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0")


def refuse(name: str, value: object, wanted: str) -> NoReturn:
    raise ConfigurationError(f"{name} is {value!r}: give {wanted}.") from None


def check_known(where: str, key: object, known: Collection[str]) -> None:
    if key in known:
        return
    close = difflib.get_close_matches(str(key).lower(), known, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(sorted(known))}."
    raise ConfigurationError(f"Unknown option {key!r} in {where}. {remedy}")


def _whole_number(value: object) -> int | None:
    if isinstance(value, bool):
        return None
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, str) and _COUNT.fullmatch(value.strip()):
        return int(Decimal(value.replace(",", "")))
    return None


def count(name: str, value: object, least: int = 0) -> int:
    number = _whole_number(value)
    if number is None or not least <= number <= LARGEST:
        refuse(name, value, f"a whole number from {least} to {LARGEST:,}")
    return number


def size(name: str, value: object) -> int:
    """Bytes. `kB`, `MB`, `GB` and `TB` are powers of 1000; `KiB` and the rest, of 1024."""
    number = _whole_number(value)
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip().lower())):
        amount, prefix, binary = match.groups()
        if prefix or "." not in amount:
            power = "kmgt".index(prefix) + 1 if prefix else 0
            number = int(Decimal(amount.replace(",", "")) * (1024 if binary else 1000) ** power)
    if number is None or not 1 <= number <= LARGEST:
        refuse(name, value, "a size from 1 byte to 10TB, such as 10000, '200MB' or '1.5GiB'")
    return number


def _real_number(value: object) -> float:
    """NaN, which is in no range, for anything else."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return float(value)
    return math.nan


def number(name: str, value: object, least: float, most: float) -> float:
    if not least <= (read := _real_number(value)) <= most:
        refuse(name, value, f"a number from {least:g} to {most:g}")
    return read


def seconds(name: str, value: object, least: float = 0) -> float:
    read = value.total_seconds() if isinstance(value, timedelta) else _real_number(value)
    if not least <= read <= LONGEST_SECONDS:
        refuse(name, value, f"a number of seconds, at least {least:g} and at most ten years")
    return read


def flag(name: str, value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUE + _FALSE:
        refuse(name, value, "True or False")
    return word in _TRUE


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        refuse(name, value, "one of " + ", ".join(map(repr, choices)))
    return value


def key(name: str, value: object) -> str:
    """Empty for None."""
    if value is None:
        return ""
    if value == "" or isinstance(value, bool) or not isinstance(value, str | int | UUID):
        refuse(name, value, "a non-empty string, an integer or a UUID")
    return str(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        refuse(name, value, "a string")
    return value
