"""A publish, as values that a table can hold."""

from __future__ import annotations

from typing import Any, NamedTuple, TypedDict

from celery import Celery
from kombu import Exchange, Queue, binding

from celery_watermarks.records import CONTROL_LANE


class Extras(TypedDict, total=False):
    """What few publishes need. It is JSON."""

    declare: list[dict[str, Any]]
    """If present, the envelope's exchange routes the message, once these are declared."""
    chord_sizes: dict[str, int]
    groups: dict[str, Any]
    """With `chord_sizes`, what the result backend must know before the task ends."""
    sent_event: dict[str, Any]


class Parcel(NamedTuple):
    id: str
    """The publish's id. A queue stores one message for it, however often it is delivered."""
    task: str
    task_id: str
    queue: str
    envelope: bytes
    lane: int
    due_ms: int
    idempotency_key: str
    extras: Extras | None = None
    resent: bool = False

    @property
    def is_control(self) -> bool:
        return self.lane == CONTROL_LANE


def queue_named(app: Celery, name: str) -> Queue:
    """Indexing `app.amqp.queues` would add the queue to those that this worker consumes."""
    queues = app.amqp.queues
    return dict.get(queues, name) or queues.new_missing(name)


def describe_entity(entity: Queue | Exchange) -> dict[str, Any]:
    fields: dict[str, Any] = entity.as_dict(recurse=True)
    if isinstance(entity, Queue):
        fields["bindings"] = list(fields["bindings"] or ())
    return fields


def rebuild_entity(fields: dict[str, Any]) -> Queue | Exchange:
    def with_exchange(owner: dict[str, Any]) -> dict[str, Any]:
        return {**owner, "exchange": owner["exchange"] and Exchange(**owner["exchange"])}

    if "bindings" not in fields:
        return Exchange(**fields)
    bindings = [binding(**with_exchange(each)) for each in fields["bindings"]]
    return Queue(**{**with_exchange(fields), "bindings": bindings})
