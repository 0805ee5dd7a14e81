"""Finds messages in stock keys beside a store, where no `watermarks://` worker looks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from celery_watermarks.errors import ConfigurationError, StoreError
from celery_watermarks.store import Store
from celery_watermarks.store.stock.broker import Stock
from celery_watermarks.store.stock.keys import StockKeys
from celery_watermarks.store.stock.unacked import UnackedMessages


def stranded(store: Store, options: Mapping[str, Any], queues: Collection[str]) -> dict[str, int]:
    """Counts for those of the queues that have any. `options` are the transport options.

    It scans nothing, and counts at most a thousand unacknowledged messages.
    """
    found: Counter[str] = Counter()
    if not store.settings.endpoint.is_sharded:
        # An ACL may close these keys to this user, or another program may have their names.
        with suppress(ConfigurationError, StoreError):
            stock = Stock(store.session.server, StockKeys.from_options(options))
            found.update(stock.waiting(queues, queues))
            found.update(UnackedMessages(stock).sample())
    return {queue: found[queue] for queue in queues if found[queue]}
