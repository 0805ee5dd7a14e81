"""Answers 503 when a view's send is refused."""

from __future__ import annotations

import logging
import math

from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from celery_watermarks import QueueSaturated

logger = logging.getLogger("celery_watermarks")


class QueueSaturatedMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        # A send that could never fit is a bug, which trying again will not mend.
        if not isinstance(error, QueueSaturated) or not error.can_fit:
            return None
        logger.warning("Answering 503 to %s %r: %s", request.method, request.path, error)
        return HttpResponse(
            "The service is busy. Try again later.\n",
            content_type="text/plain; charset=utf-8",
            status=503,
            headers={"Retry-After": str(max(math.ceil(error.retry_after), 1))},
        )
