"""Says which inbox entries a stored message would need if it were sent again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.outbox import inbox
from celery_watermarks.transport import codec


class Lineage(NamedTuple):
    root_id: str
    """Shared by the task and by the steps that follow it."""
    inbox_key: str
    """Empty unless an idempotency key names its entry, which another task id may have made."""


def lineage_of(stored: bytes, task_id: str) -> Lineage:
    try:
        headers = codec.decode(stored, task_id, inert=True).headers
    except ValueError:
        return Lineage(task_id, "")
    root_id = inbox.root_of(_plain(headers.get("root_id")), task_id)
    return Lineage(root_id, inbox.carried_key(headers.get("task"), headers))


def _plain(id: object) -> object:
    """The text of an id that was given as a UUID, which Kombu's JSON wraps in dictionaries."""
    with suppress(KeyError, TypeError, ValueError):
        if isinstance(id, dict) and id["__type__"] == "uuid":
            return UUID(**id["__value__"])
    return id


def lineages_of_letters(app: Celery) -> Iterator[Lineage]:
    """Those of the dead letters that Redis holds."""
    if apps.uses_watermarks(app):
        store = apps.link_of(app).store
        if not store.shards.are_whole():
            raise store.settings.endpoint.unavailable("one of its shards is away.")
        for queue in store.catalog.queues():
            for letter in store.letters.of_queue(queue):
                yield lineage_of(letter.envelope, letter.task_id)
