"""Holds arguments and return values to Django's rule: a task sees plain JSON, and nothing else."""

from __future__ import annotations

import json
from typing import Any

from django.utils.json import normalize_json

# Kombu's JSON takes a dictionary with just these keys for a date, a UUID or the like.
_KOMBUS_KEYS = frozenset({"__type__", "__value__"})


def plain(value: Any) -> Any:
    """What a receiver will see. Raises `TypeError` or `ValueError` if JSON cannot hold it."""
    return json.loads(json.dumps(normalize_json(value)))


def escaped(value: Any) -> Any:
    """A plain value in a form that Kombu delivers unaltered, whatever keys it has."""
    if isinstance(value, list):
        return [escaped(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = {key: escaped(item) for key, item in value.items()}
    if items.keys() >= _KOMBUS_KEYS:
        return {"__type__": "dict", "__value__": [*map(list, items.items())], "__escaped__": True}
    return items


def unescaped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [unescaped(item) for item in value]
    if not isinstance(value, dict):
        return value
    is_escaped = value.keys() == {*_KOMBUS_KEYS, "__escaped__"}
    return {
        key: unescaped(item) for key, item in (value["__value__"] if is_escaped else value.items())
    }
