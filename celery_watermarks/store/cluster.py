"""Redis Cluster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import redis
from redis import exceptions

from celery_watermarks.errors import UnsupportedStore
from celery_watermarks.store.node import Node
from celery_watermarks.store.routing import GroupEndpoint, Place, Shard
from celery_watermarks.store.server import command, is_outage


@dataclass(frozen=True)
class ClusterEndpoint(GroupEndpoint):
    """Every node is a guide, so the URL needs to name only one that is up at the start."""

    is_sharded = True

    def ask(self, guide: Node) -> list[Shard]:
        (ranges,) = guide.exchange([command("CLUSTER", "SLOTS")])
        if isinstance(ranges, redis.RedisError):
            if "cluster support disabled" in str(ranges):
                raise UnsupportedStore(
                    f"Redis at {guide.endpoint.label} is not a Cluster. Use a watermarks:// URL."
                )
            raise ranges
        if not ranges:
            raise exceptions.ClusterDownError("It knows of no master.")

        def place_of(node: list[Any]) -> Place:
            # A node that does not know how clients reach it leaves its host out.
            host = (node[0] or b"").decode().strip("?")
            return host or guide.endpoint.arguments["host"], node[1]

        heard = {place_of(node) for _, _, *nodes in ranges for node in nodes}
        self.guides.extend(heard.difference(self.guides))
        return [Shard(range(low, high + 1), place_of(master)) for low, high, master, *_ in ranges]

    def connect(self) -> Any:
        """Any node will do, since a Cluster passes each PUBLISH to all."""
        *others, last = self.new_route().masters()
        for master in others:
            try:
                return master.endpoint.connect()
            except redis.RedisError as error:
                if not is_outage(error):
                    raise
        return last.endpoint.connect()
