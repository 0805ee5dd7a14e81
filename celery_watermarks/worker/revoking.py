"""Keeps revocations in Redis, since a worker that starts later knows nothing of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kombu import serialization
from kombu.utils.functional import maybe_list

from celery_watermarks.store import Store


def remember(store: Store, exchange: str, message: Mapping[str, Any]) -> None:
    """`message` is a remote control command that this process has just serialized."""
    if exchange.startswith("reply.") or message["headers"].get("compression"):
        return
    content_type = message["content-type"]
    command = serialization.loads(
        message["body"], content_type, message["content-encoding"], accept=[content_type]
    )
    if not isinstance(command, dict) or command.get("method") != "revoke":
        return
    # An order to some workers is no order to all the others.
    if not command.get("destination") and not command.get("pattern"):
        task_ids = maybe_list(command["arguments"].get("task_id")) or []
        store.queues.revoke([str(task_id) for task_id in task_ids])
