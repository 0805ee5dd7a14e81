"""Turns a send that failed in a web request into the right HTTP answer."""

from celery_watermarks.asgi.middleware import QueueSaturatedMiddleware

__all__ = ["QueueSaturatedMiddleware"]
