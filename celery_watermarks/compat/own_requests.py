"""Buries an expired task whose own `Strategy` has built a request from another class than ours.

Such a request gets our subclass on its way to the pool, but a strategy drops an expired one before
that. Celery's only signal of it comes after the ack.
"""

from __future__ import annotations

from typing import Any

from celery_watermarks.compat.patching import Method
from celery_watermarks.worker.request import BuryingRequest
from celery_watermarks.worker.subclassing import adopt


def maybe_expire(original: Method, request: Any) -> Any:
    """`Request.revoked` asks this, and then calls the method in which our subclass buries."""
    has_expired = original(request)
    # Only the consumer of a worker that uses us gives its tasks our class.
    tasks_class = request.task.Request
    if has_expired and isinstance(tasks_class, type) and issubclass(tasks_class, BuryingRequest):
        adopt(request, BuryingRequest)
    return has_expired
