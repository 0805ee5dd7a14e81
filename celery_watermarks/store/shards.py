"""Says which queues can be used while a master of a Cluster is away."""

from __future__ import annotations

from collections.abc import Iterable

from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.keys import Keys
from celery_watermarks.store.redis.reachability import Reachability
from celery_watermarks.store.redis.server import Endpoint


class Shards(Reachability):
    """A store has one, so that what one caller has waited to learn, all know."""

    def __init__(self, endpoint: Endpoint, keys: Keys, catalog: Catalog) -> None:
        super().__init__(endpoint, keys.catalog)
        self._keys = keys
        self._catalog = catalog

    def reachable(self, queues: Iterable[str]) -> list[str]:
        keys = {self._keys.part(queue, "meta"): queue for queue in queues}
        return [keys[key] for key in self.served(list(keys))]

    def has_catalog(self) -> bool:
        return bool(self.served([self._keys.catalog]))

    def prepare_publish(self, queue: str) -> bool:
        """Returns whether a publish to this queue needs no master that is away.

        A publish consults the catalog unless it names the epoch of the queue's copy of the limits.
        While the catalog is away that copy is the newest there is, so its epoch is taken.
        """
        if self.are_whole():
            return True
        if not self.reachable([queue]):
            return False
        return self.has_catalog() or self._catalog.borrow_epoch(queue, replace=True)
