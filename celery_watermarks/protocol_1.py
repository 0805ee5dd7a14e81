"""Celery's first message protocol, which has a task's fields in the body instead of the headers."""

from __future__ import annotations

import json
from typing import Any


def fields_in(body: bytes, content_type: str | None) -> dict[str, Any]:
    """Empty unless the body is a task's, and JSON: no other kind is safe to open."""
    try:
        fields = json.loads(body) if content_type == "application/json" else None
    except (RecursionError, ValueError):
        return {}
    return fields if isinstance(fields, dict) and "task" in fields and "id" in fields else {}
