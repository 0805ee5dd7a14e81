"""Keeps a task that this worker does not know for one that does, as during a rolling deploy."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from celery import signals
from celery.exceptions import NotRegistered

from celery_watermarks.records import Claimed, Death
from celery_watermarks.store.leasing import digest_of
from celery_watermarks.transport.consumer.message import Message

logger = logging.getLogger("celery_watermarks")

_MOST_WARNINGS = 1_000


class Unregistered:
    def __init__(self, celery_consumer: Any) -> None:
        self._consumer = celery_consumer
        self._known: set[bytes] = set()
        self._warned_of: set[str] = set()

    def knows(self, digest: bytes) -> bool:
        if len(self._known) != len(self._consumer.strategies):
            self._known = set(map(digest_of, self._consumer.strategies))
        return digest in self._known

    def take(self, message: Message, claimed: Claimed, fields: Mapping[str, Any]) -> None:
        """Parks or buries a message whose task is unknown. Celery would discard it."""
        grace = message.channel.link.store.settings.unregistered_grace
        if claimed.grace_is_over or claimed.revoked or not grace:
            self._bury(message, fields["task"], fields["id"], is_revoked=claimed.revoked)
        else:
            self._park(message, fields["task"], grace)

    def _park(self, message: Message, name: str, grace: float) -> None:
        message.channel.qos.park(message.delivery_tag, name, grace)
        if name not in self._warned_of and len(self._warned_of) < _MOST_WARNINGS:
            self._warned_of.add(name)
            logger.warning(
                "This worker has no task named %r. Its messages wait %g s for a worker that has, "
                "and then become dead letters.",
                *(name, grace),
            )

    def _bury(self, message: Message, name: str, task_id: object, *, is_revoked: bool) -> None:
        death = Death("unregistered", f"The worker has no task named {name!r}.", "NotRegistered")
        message.channel.qos.bury(message.delivery_tag, death)
        if is_revoked:
            return
        logger.error("No worker has run unregistered task %r (id %r): burying it.", name, task_id)
        # What Celery tells monitors of such a task.
        consumer, error = self._consumer, NotRegistered(name)
        if consumer.event_dispatcher:
            consumer.event_dispatcher.send(
                "task-failed", uuid=task_id, exception=f"NotRegistered({name!r})"
            )
        signals.task_unknown.send(consumer, message=message, exc=error, name=name, id=task_id)
