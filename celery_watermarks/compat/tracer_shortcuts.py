"""Two shortcuts in Celery's tracer, for answers that are the same for most tasks.

Each gives exactly what Celery's function would, so it does no harm to another app in the process.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from celery.app import trace
from celery.app.task import Context

from celery_watermarks.compat import reprs
from celery_watermarks.compat.checking import require


@cache
def apply() -> None:
    require(Context, "_get_custom_headers")
    reprs.speed_up(trace)
    _shorten_custom_headers()


def _shorten_custom_headers() -> None:
    """For every task, Celery lists its own fields anew to see whether the message has others."""
    original = Context._get_custom_headers
    celerys_own: set[str] = set()

    def custom_headers(context: Any, *args: Any, **more: Any) -> Any:
        if len(args) != 1 or type(fields := args[0]) is not dict:
            return original(context, *args, **more)
        if celerys_own.issuperset(fields) and celerys_own.issuperset(more):
            return None
        custom = original(context, fields, **more)
        if not custom:
            celerys_own.update(fields, more)
        return custom

    Context._get_custom_headers = custom_headers
