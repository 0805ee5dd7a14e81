"""Who holds each of a queue's leases, and taking one back."""

from __future__ import annotations

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.facts import LeaseStatus
from celery_watermarks.operations.queues import check_exists
from celery_watermarks.store import leasing
from celery_watermarks.store.facts.leases import listings
from celery_watermarks.store.leasing import Lease


def leases(app: Celery, queue: str) -> list[LeaseStatus]:
    """Oldest first. `id` is that of the message's `Glimpse`, which has its arguments."""
    check_exists(app, queue)
    ((_, listing),) = listings(apps.link_of(app).store.session, [queue])
    return listing.leases


def release(app: Celery, queue: str, id: str, token: str | None = None) -> bool:
    """Gives a leased message back to its queue. False if that lease has already ended.

    Its holder is not stopped, so the task may run twice. One that has started with `acks_late` off
    becomes a dead letter instead. With the lease's `token`, a repeat cannot end a later lease.
    """
    found = [one for one in leases(app, queue) if one.id == id and token in (None, one.token)]
    # As seen, not as started: an operator's order must not use up the message's deliveries.
    releases = [leasing.release(Lease(queue, id.encode(), one.token), "seen") for one in found]
    apps.link_of(app).store.leasing.settle(releases)
    return bool(found)
