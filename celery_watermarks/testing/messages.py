"""A stored message, as a test wants to see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

import kombu

from celery_watermarks.records import CONTROL_LANE, Flow, Outgoing
from celery_watermarks.transport import codec


@dataclass(frozen=True)
class SentTask:
    """Its arguments have been through the serializer, as a worker would get them."""

    task: str
    id: str
    queue: str
    args: list[Any]
    kwargs: dict[str, Any]
    eta: datetime | None
    priority: int
    control: bool
    headers: dict[str, Any] = field(repr=False)
    tenant: str | None = None
    ordering_key: str | None = None
    unique_key: str | None = None
    throttles: dict[str, str | None] = field(default_factory=dict)
    """Each throttle's name, and the key that its `by` gave."""


def received(stored: Outgoing) -> Any:
    """Kombu's message. It was made by this process, so any serializer may open it."""
    opened = codec.decode(stored.envelope, stored.task_id)
    return kombu.Message(
        body=opened.body,
        content_type=opened.content_type,
        content_encoding=opened.content_encoding,
        delivery_info={"exchange": opened.exchange, "routing_key": opened.routing_key},
        properties=opened.properties,
        headers=opened.headers,
        accept={opened.content_type},
    )


def sent_task(stored: Outgoing) -> SentTask:
    message = received(stored)
    body, flow = message.decode(), stored.flow or Flow()
    if "task" in message.headers:
        name, args, kwargs = message.headers["task"], body[0], body[1]
    else:
        name, args, kwargs = body["task"], body["args"], body["kwargs"]
    return SentTask(
        task=name,
        id=stored.task_id,
        queue=stored.queue,
        args=list(args),
        kwargs=kwargs,
        eta=datetime.fromtimestamp(stored.due_ms / 1000, timezone.utc) if stored.due_ms else None,
        priority=message.properties.get("priority") or 0,
        control=stored.lane == CONTROL_LANE,
        headers=message.headers,
        tenant=flow.tenant or None,
        ordering_key=flow.ordering_key or None,
        unique_key=flow.unique_key or None,
        throttles={use.name: use.key or None for use in flow.throttles},
    )
