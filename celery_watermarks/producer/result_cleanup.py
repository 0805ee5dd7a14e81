"""Takes back what Celery prepared in the result backend for a send that was not stored."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from celery import Celery
from celery.backends.redis import RedisBackend

from celery_watermarks.producer import neighbours

logger = logging.getLogger("celery_watermarks")


@contextmanager
def best_effort() -> Iterator[None]:
    """The caller must get its refusal, not an error from tidying up after it."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not tidy the result backend after a refusal: %r", error)


def drop_waits(awaited: Collection[Any]) -> None:
    """Celery begins to wait for a group's members as it builds the group, before it sends them."""
    with best_effort():
        for result in awaited:
            result.backend.remove_pending_result(result)
        read_confirmations(next(iter(awaited)).app, len(awaited))


def _redis_backend(app: Celery) -> Any:
    """The backend that this thread has used, if it is Redis's. Other kinds keep nothing."""
    backend = app._backend
    return backend if isinstance(backend, RedisBackend) else None


def unsubscribe(app: Celery, task_ids: Collection[str]) -> None:
    if not (backend := _redis_backend(app)):
        return
    consumer = backend.result_consumer
    for task_id in task_ids:
        # Somebody may be waiting for an earlier send that had the same id.
        awaited = task_id in backend._pending_results.concrete
        if not awaited and backend.get_key_for_task(task_id) in consumer.subscribed_to:
            consumer.cancel_for(task_id)
    read_confirmations(app, len(task_ids))


def read_confirmations(app: Celery, subscriptions: int) -> None:
    """Redis confirms each subscription and its end, and a producer that never waits reads none."""
    if not (backend := _redis_backend(app)):
        return
    consumer = backend.result_consumer
    # One more than they caused, to catch up with any that were late.
    for _ in range(2 * subscriptions + 1):
        if not (consumer._pubsub and consumer._pubsub.pending_unsubscribe_channels):
            return
        consumer.drain_events(timeout=0)


def forget_groups(app: Celery, group_ids: Collection[str]) -> None:
    if not group_ids:
        return
    # This makes the backend if it must: an async send may have been built on another thread.
    neighbours.delete_chord_counters(app.backend, group_ids)
    if backend := _redis_backend(app):
        keys = [backend.get_key_for_group(id, suffix) for id in group_ids for suffix in ("", ".s")]
        backend.client.delete(*keys)
