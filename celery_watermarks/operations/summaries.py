"""Describes a stored message without unpickling or importing anything that it names."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from celery_watermarks.transport import envelope


class Summary(NamedTuple):
    task: str | None = None
    args: str | None = None
    """As the sender showed them, so `argsrepr` holds."""
    kwargs: str | None = None


def summarise(stored: bytes, task_id: str) -> Summary:
    try:
        opened = envelope.decode(stored, task_id, inert=True)
        fields: Any = opened.headers
        if "task" not in fields and opened.content_type == "application/json":
            fields = json.loads(opened.body)
        shown = (fields.get(name) for name in ("task", "argsrepr", "kwargsrepr"))
        return Summary(*(None if value is None else str(value) for value in shown))
    except (AttributeError, RecursionError, ValueError):
        return Summary()
