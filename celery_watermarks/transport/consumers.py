"""One channel's consumers. Each gets broadcasts from here, and stored messages from the intake."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

from celery_watermarks.store.keys import Keys
from celery_watermarks.store.session import split_message
from celery_watermarks.store.subscriber import Push
from celery_watermarks.transport import envelope, naming
from celery_watermarks.transport.dispatcher import Dispatcher
from celery_watermarks.transport.intake import Consumer, Intake
from celery_watermarks.transport.listening import Listener
from celery_watermarks.transport.message import Message
from celery_watermarks.transport.receiving import delivery_tags
from celery_watermarks.transport.topology import Topology

logger = logging.getLogger("celery_watermarks")


class Consumers:
    def __init__(
        self, channel: Any, topology: Topology, dispatcher: Dispatcher, intake: Intake
    ) -> None:
        self._channel = channel
        self._topology = topology
        self._dispatcher = dispatcher
        self._intake = intake
        self._by_tag: dict[str, tuple[Consumer, list[Listener]]] = {}

    @property
    def _keys(self) -> Keys:
        keys: Keys = self._channel.link.store.keys
        return keys

    def add(self, tag: str, consumer: Consumer) -> None:
        is_stored = self._topology.is_stored(consumer.queue)
        wanted = self._for_broadcasts(consumer)
        if is_stored:
            wanted += self._for_stored(consumer.queue)
        listening: list[Listener] = []
        self._by_tag[tag] = (consumer, listening)
        for listener in wanted:
            self._dispatcher.listen(listener)
            listening.append(listener)
        if is_stored:
            self._intake.start_claiming(consumer)

    def cancel(self, tag: str) -> None:
        if entry := self._by_tag.pop(tag, None):
            consumer, listening = entry
            for listener in listening:
                self._dispatcher.unlisten(listener)
            self._intake.stop_claiming(consumer)

    def cancel_all(self) -> None:
        for tag in list(self._by_tag):
            self.cancel(tag)

    def _for_stored(self, queue: str) -> list[Listener]:
        return [
            Listener(self._keys.part(queue, "meta"), False, partial(self._intake.wake, queue)),
            # Nothing is sent there: its subscribers are the count of consumers.
            Listener(self._keys.presence(queue), False, lambda _: None),
        ]

    def _for_broadcasts(self, consumer: Consumer) -> list[Listener]:
        patterns: dict[str, list[str]] = {}
        for exchange, pattern in self._topology.subscriptions_of(consumer.queue):
            filters = pattern and self._channel.link.options.fanout_patterns
            patterns.setdefault(exchange, []).append(pattern if filters else "#")
        listeners = []
        for exchange, wanted in patterns.items():
            start = naming.literal_start(wanted[0]) if len(wanted) == 1 else ""
            on_push = partial(self._on_broadcast, consumer, wanted)
            listeners.append(Listener(self._keys.topics_starting(exchange, start), True, on_push))
        return listeners

    def _on_broadcast(self, consumer: Consumer, patterns: list[str], push: Push) -> bool:
        routing_key = self._keys.routing_key_of(push.channel)
        if not any(naming.topic_matches(pattern, routing_key) for pattern in patterns):
            return False
        task_id, stored = split_message(push.data)
        try:
            opened = envelope.decode(stored, task_id)
        except ValueError as error:
            logger.warning("Ignoring a broadcast for queue %r. %s", consumer.queue, error)
            return False
        consumer.callback(Message(opened, self._channel, next(delivery_tags), False))
        return True
