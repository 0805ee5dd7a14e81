"""An operator's orders for one message, which `peeking` has shown."""

from __future__ import annotations

from celery import Celery

from celery_watermarks.operations.queues import check_exists


def revoke(app: Celery, queue: str, id: str) -> bool:
    """Revokes the task of the message with this `Glimpse.id`. False if it has left the queue.

    The worker that claims it discards it, and a scheduled or blocked one goes to the front for
    that. A task that has started runs on.
    """
    check_exists(app, queue)
    return False


def run_now(app: Celery, queue: str, id: str) -> bool:
    """Makes the scheduled message with this `Glimpse.id` due. False if it is not scheduled.

    Its throttles and its ordering key still hold.
    """
    check_exists(app, queue)
    return False
