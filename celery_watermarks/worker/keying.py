"""Gives a message back with its task's throttles and ordering key, if it was sent without them.

Its sender may not have had the task's code, or may be an older release.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from celery import Task

from celery_watermarks.producer import flows
from celery_watermarks.records import Claimed, Outgoing
from celery_watermarks.transport import codec, flow_headers
from celery_watermarks.transport.consumer.message import Message


def gives_back(task: Task, message: Message, claimed: Claimed) -> bool:
    """Returns false if the message may run as it is."""
    if claimed.revoked or message.unreadable:
        return False
    added = flows.missing_headers(task, message.headers, partial(_arguments_of, message))
    if added is None and (claimed.has_keys or flow_headers.KEYS not in message.headers):
        return False
    parts = codec.decode(claimed.envelope, claimed.task_id)
    parts.headers.update(added or {})
    flow = flow_headers.flow_in(parts.headers, merges=False)
    if not (flow and (flow.throttles or flow.ordering_key)):
        return False
    envelope = codec.encode(parts, claimed.task_id)
    keyed = Outgoing("", claimed.id.decode(), claimed.task_id, envelope, task=task.name, flow=flow)
    message.channel.qos.add_keys(message.delivery_tag, keyed)
    return True


def _arguments_of(message: Message) -> tuple[Sequence[Any], Mapping[str, Any]]:
    body = message.decode()
    if isinstance(body, dict):
        return body.get("args") or (), body.get("kwargs") or {}
    return body[0], body[1]
