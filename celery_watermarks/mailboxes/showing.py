"""A stored envelope as an operator reads it."""

from __future__ import annotations

import json
from typing import NamedTuple

from celery_watermarks.errors import ConfigurationError
from celery_watermarks.mailboxes import protobuf
from celery_watermarks.mailboxes.envelope import Envelope


class Shown(NamedTuple):
    route: str | None
    payload: str
    headers: dict[str, str]


def show(data: bytes) -> Shown | None:
    """None if the bytes are no sound envelope, or protobuf is not installed."""
    try:
        envelope = Envelope.from_bytes(data)
    except ConfigurationError:
        return None
    if envelope.malformed:
        return None
    names = ("idempotency_key", "correlation_id", "reply_to", "payload_type")
    fields = {name: value for name in names if (value := getattr(envelope, name))}
    route = f"{envelope.service}.{envelope.method}".strip(".")
    return Shown(route or None, _body_of(envelope), {**envelope.headers, **fields})


def _body_of(envelope: Envelope) -> str:
    if envelope.error or protobuf.is_message(envelope.payload):
        return str(envelope.error or envelope.payload).strip()
    if isinstance(envelope.payload, bytes):
        return repr(envelope.payload)
    return json.dumps(envelope.payload, ensure_ascii=False)
