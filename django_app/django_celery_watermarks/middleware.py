"""Answers 503 or 429 when a view's send is refused, and 503 when the broker is away."""

from __future__ import annotations

import logging

from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from celery_watermarks.asgi.answers import CONTENT_TYPE, answer_to

logger = logging.getLogger("celery_watermarks")


class QueueSaturatedMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not (answer := answer_to(error)):
            return None
        status = answer.status
        logger.warning("Answering %d to %s %r: %s", status, request.method, request.path, error)
        headers = {"Retry-After": str(answer.retry_after)}
        return HttpResponse(answer.text, content_type=CONTENT_TYPE, status=status, headers=headers)
