"""One channel's consumers. Each gets broadcasts from here, and stored messages from the fetcher."""

from __future__ import annotations

import logging
from collections import Counter
from functools import partial
from typing import Any

from celery_watermarks.store.keys import Keys
from celery_watermarks.store.redis.subscriber import PatternRefused
from celery_watermarks.store.session import split_message
from celery_watermarks.transport import codec
from celery_watermarks.transport.consumer.event_loop import EventLoop
from celery_watermarks.transport.consumer.fetcher import Consumer, Fetcher
from celery_watermarks.transport.consumer.listening import Listener
from celery_watermarks.transport.consumer.message import Message
from celery_watermarks.transport.consumer.qos import delivery_tags
from celery_watermarks.transport.consumer.subscription import Subscription
from celery_watermarks.transport.topology import Topology

logger = logging.getLogger("celery_watermarks")


class Consumers:
    def __init__(
        self, channel: Any, topology: Topology, event_loop: EventLoop, fetcher: Fetcher
    ) -> None:
        self._channel = channel
        self._topology = topology
        self._event_loop = event_loop
        self._fetcher = fetcher
        self._by_tag: dict[str, tuple[Consumer, list[Listener]]] = {}
        self._counts: Counter[str] = Counter()
        """How many consumers each queue has."""

    @property
    def _keys(self) -> Keys:
        keys: Keys = self._channel.link.store.keys
        return keys

    def add(self, tag: str, consumer: Consumer) -> None:
        is_stored = self._topology.is_stored(consumer.queue)
        listening: list[Listener] = []
        self._by_tag[tag] = (consumer, listening)
        self._counts[consumer.queue] += 1

        def listen(*listeners: Listener) -> None:
            for listener in listeners:
                self._event_loop.listen(listener)
                listening.append(listener)

        for subscription in self._subscriptions_of(consumer):
            try:
                listen(subscription.by_pattern())
            except PatternRefused:
                listen(*subscription.by_names())
        if is_stored:
            listen(*self._for_stored(consumer.queue))
            self._fetcher.start_claiming(consumer)

    def cancel(self, tag: str) -> None:
        if entry := self._by_tag.pop(tag, None):
            consumer, listening = entry
            for listener in listening:
                self._event_loop.unlisten(listener)
            self._fetcher.stop_claiming(consumer)
            self._counts[consumer.queue] -= 1
            if not self._counts[consumer.queue]:
                del self._counts[consumer.queue]
                self._topology.declarations.forget(consumer.queue)

    def cancel_all(self) -> None:
        for tag in list(self._by_tag):
            self.cancel(tag)

    def _for_stored(self, queue: str) -> list[Listener]:
        return [
            Listener(self._keys.part(queue, "meta"), False, partial(self._fetcher.wake, queue)),
            # Nothing is sent there: its subscribers are the count of consumers.
            Listener(self._keys.presence(queue), False, lambda _: None),
        ]

    def _subscriptions_of(self, consumer: Consumer) -> list[Subscription]:
        patterns: dict[str, list[str]] = {}
        for exchange, pattern in self._topology.subscriptions_of(consumer.queue):
            filters = pattern and self._channel.link.options.fanout_patterns
            patterns.setdefault(exchange, []).append(pattern if filters else "#")
        deliver = partial(self._deliver_broadcast, consumer)
        return [Subscription(self._keys, *entry, deliver) for entry in patterns.items()]

    def _deliver_broadcast(self, consumer: Consumer, data: bytes) -> bool:
        task_id, stored = split_message(data)
        try:
            opened = codec.decode(stored, task_id)
        except ValueError as error:
            logger.warning("Ignoring a broadcast for queue %r. %s", consumer.queue, error)
            return False
        consumer.callback(Message(opened, self._channel, next(delivery_tags), False))
        return True
