"""Warns a starting worker of messages that only a stock worker could receive."""

from __future__ import annotations

import logging

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.store.stock.stranded import stranded

logger = logging.getLogger("celery_watermarks")


def warn_of_stock_messages(app: Celery) -> None:
    # Not a list, which would be searched for each of its names.
    queues = dict.fromkeys(app.amqp.queues.consume_from)
    try:
        found = stranded(apps.workers_link_of(app).store, app.conf.broker_transport_options, queues)
    except StoreUnavailable:
        return
    if found:
        logger.warning(
            "The stock Redis transport's keys hold messages that this worker cannot receive: %s. "
            "Move them with `celery watermarks migrate --from redis://...`.",
            ", ".join(f"{count:,} for queue {queue!r}" for queue, count in found.items()),
        )
