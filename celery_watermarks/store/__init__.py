"""The only code that talks to Redis. It knows nothing of Celery or Kombu."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from celery_watermarks.limits import Limits
from celery_watermarks.records import Producer, QueueEvent
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.exchanges import Exchanges
from celery_watermarks.store.keys import Keys
from celery_watermarks.store.leasing import Leasing
from celery_watermarks.store.letters import Letters
from celery_watermarks.store.publishing import Publishing
from celery_watermarks.store.queues import Queues
from celery_watermarks.store.redis.cluster_leasing import ClusterLeasing
from celery_watermarks.store.redis.confirming import Copies
from celery_watermarks.store.redis.server import Endpoint, Server
from celery_watermarks.store.redis.subscriber import Subscriber
from celery_watermarks.store.session import Session
from celery_watermarks.store.shards import Shards
from celery_watermarks.store.throttles import Throttles


@dataclass(frozen=True)
class StoreSettings:
    endpoint: Endpoint
    prefix: str
    patterns: Mapping[str, Limits | None]
    lease_seconds: float
    delivery_limit: int
    idempotency_seconds: float
    unregistered_grace: float = 300.0
    allow_eviction: bool = False
    copies: Copies | None = None
    producer: Producer = field(default_factory=Producer)


class Store:
    """Connects when first used. Writes its patterns when it first uses a durable queue."""

    def __init__(self, settings: StoreSettings, listener: Callable[[QueueEvent], None]) -> None:
        self.settings = settings
        self.keys = Keys(settings.prefix, settings.endpoint.db)
        session = self.session = Session(
            Server(settings.endpoint), self.keys, listener, settings.copies
        )
        self.catalog = Catalog(session, settings.patterns)
        self.publishing = Publishing(
            session,
            self.catalog,
            settings.idempotency_seconds,
            settings.producer,
            settings.allow_eviction,
        )
        leasing = ClusterLeasing if settings.endpoint.absences else Leasing
        self.leasing = leasing(
            session, self.catalog, settings.lease_seconds, settings.delivery_limit
        )
        self.queues = Queues(session, self.catalog)
        self.throttles = Throttles(session)
        self.letters = Letters(session)
        self.exchanges = Exchanges(session)
        self.shards = Shards(settings.endpoint, self.keys, self.catalog)

    def subscriber(self) -> Subscriber:
        return Subscriber(self.settings.endpoint)
