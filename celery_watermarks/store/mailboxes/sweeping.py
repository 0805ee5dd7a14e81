"""Deletes the mailboxes that are abandoned."""

from __future__ import annotations

import logging

from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.store import Store
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.redis.server import command

logger = logging.getLogger("celery_watermarks")

SWEEP_SECONDS = 30
_CHORE = "mailboxes"
_READ_AT_ONCE = 200
_MOST_DELETED_AT_ONCE = 100


def sweep_if_due(store: Store) -> None:
    """One process of the fleet sweeps in each interval."""
    if not store.session.take_turn(_CHORE, SWEEP_SECONDS):
        return
    abandoned = _find_abandoned(store)
    for queue in abandoned[:_MOST_DELETED_AT_ONCE]:
        delete(store, queue, "if_abandoned")
    if len(abandoned) > _MOST_DELETED_AT_ONCE:
        store.session.server.run(command("DEL", store.keys.turn(_CHORE)))


def _find_abandoned(store: Store) -> list[str]:
    queues = [queue for queue in store.catalog.queues() if queue.startswith(MAILBOX_PREFIX)]
    abandoned = []
    for some in chunks(queues, _READ_AT_ONCE):
        calls = [store.session.call("mailboxes/abandoned", q, flags="no-writes") for q in some]
        replies = store.session.server.run_all(calls)
        abandoned += [queue for queue, reply in zip(some, replies, strict=True) if reply]
    return abandoned


def delete(store: Store, queue: str, condition: str) -> None:
    call = store.session.call("mailboxes/empty", queue, condition=condition)
    ((outcome, _, expired),) = store.session.run_all([(queue, call)])
    report_expiry(queue, expired)
    if outcome == b"emptied":
        store.queues.delete(queue)


def report_expiry(queue: str, envelopes: int) -> None:
    if envelopes:
        logger.warning("%r was abandoned, and has expired with %d envelopes.", queue, envelopes)
