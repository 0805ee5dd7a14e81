"""Bounded, durable Celery queues on Redis."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from celery_watermarks import scheme  # noqa: F401  (plain Kombu learns the URL from this import)

if TYPE_CHECKING:
    from celery_watermarks.aio.pressure import apressure
    from celery_watermarks.app.async_feeding import afeed
    from celery_watermarks.app.feeding import feed
    from celery_watermarks.app.installation import install
    from celery_watermarks.app.task import WatermarkTask
    from celery_watermarks.errors import (
        ConfigurationError,
        MessageTooLarge,
        QueueSaturated,
        SendUnconfirmed,
        StoreUnavailable,
        TaskBuried,
        WatermarksError,
    )
    from celery_watermarks.mailboxes import Mailbox
    from celery_watermarks.operations.queues import queue_status
    from celery_watermarks.producer.depth_estimates import pressure
    from celery_watermarks.producer.tenants import current_tenant
    from celery_watermarks.producer.throttles import Throttle

__all__ = [
    "ConfigurationError",
    "Mailbox",
    "MessageTooLarge",
    "QueueSaturated",
    "SendUnconfirmed",
    "StoreUnavailable",
    "TaskBuried",
    "Throttle",
    "WatermarkTask",
    "WatermarksError",
    "afeed",
    "apressure",
    "current_tenant",
    "feed",
    "install",
    "pressure",
    "queue_status",
]

# Every Celery process imports this package for its scheme, so the rest loads on first use.
_MODULES = {
    "Mailbox": "mailboxes",
    "Throttle": "producer.throttles",
    "WatermarkTask": "app.task",
    "afeed": "app.async_feeding",
    "apressure": "aio.pressure",
    "current_tenant": "producer.tenants",
    "feed": "app.feeding",
    "install": "app.installation",
    "pressure": "producer.depth_estimates",
    "queue_status": "operations.queues",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(import_module(f"{__name__}.{_MODULES.get(name, 'errors')}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
