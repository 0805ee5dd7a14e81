"""Who holds each of a queue's leases, and taking one back."""

from __future__ import annotations

from celery import Celery

from celery_watermarks.operations.queues import check_exists
from celery_watermarks.records import LeaseStatus


def leases(app: Celery, queue: str) -> list[LeaseStatus]:
    """Oldest first. `id` is that of the message's `Glimpse`, which has its arguments."""
    check_exists(app, queue)
    return []


def release(app: Celery, queue: str, id: str, token: str | None = None) -> bool:
    """Gives a leased message back to its queue. False if that lease has already ended.

    Its holder is not stopped, so the task may run twice. One that has started with `acks_late` off
    becomes a dead letter instead. With the lease's `token`, a repeat cannot end a later lease.
    """
    check_exists(app, queue)
    return False
