"""Turns an entry of a stock list into a stored message, and back."""

from __future__ import annotations

import base64
import json
from dataclasses import replace
from typing import Any
from uuid import uuid4

from celery_watermarks.records import Death, Outgoing
from celery_watermarks.store.stock.handover import Arrival
from celery_watermarks.store.stock.unacked import priority_of
from celery_watermarks.transport import codec, flow_headers, protocol_1, publisher, sending

_STOCKS_OWN = ("body_encoding", "delivery_tag")
_MALFORMED = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)


def arrival_of(entry: bytes, queue: str, id: str) -> Arrival:
    """Plain JSON leaves Kombu's typed values as they are, and runs none of its decoders."""
    try:
        message = json.loads(entry)
        if not isinstance(message, list):
            return Arrival(_outgoing(message, queue, id))
        # This is the form of an unacknowledged message, which is kept if it has no queue.
        message, exchange, routing_key = message
        detail = (
            f"A stock worker held it, and no queue is bound to exchange {exchange!r} for routing "
            f"key {routing_key!r}. Replay it to the queue that it belongs in."
        )
        return Arrival(_outgoing(message, queue, id), Death("rejected", detail))
    except _MALFORMED as error:
        whole = codec.MessageParts(entry, "application/data", "binary", {}, {}, "", queue)
        detail = f"This entry of a stock list is not a Kombu message: {type(error).__name__}: "
        death = Death("undecodable", detail + ascii(str(error))[1:-1])
        return Arrival(Outgoing(queue, id, "", codec.encode(whole, "")), death)


def _outgoing(message: Any, queue: str, id: str) -> Outgoing:
    properties, headers = message["properties"], {**(message.get("headers") or {})}
    # It has been accepted, and its sender may be waiting for a result under its own id.
    flow_headers.drop_unique_key(headers)
    route = properties.get("delivery_info") or {}
    body = _body(message.get("body") or "", properties.get("body_encoding"))
    # If its ETA cannot be read here, the worker that receives it will hold it until then.
    task = headers if "task" in headers else protocol_1.fields_in(body, message.get("content-type"))
    opened = {
        "body": body,
        "content-type": message.get("content-type"),
        "content-encoding": message.get("content-encoding"),
        "headers": headers,
        "properties": {k: v for k, v in properties.items() if k not in _STOCKS_OWN}
        | {sending.PROTOCOL_1_FIELDS: task, sending.PUBLISH_ID: id, "idempotency_key": None},
    }
    exchange, routing_key = route.get("exchange") or "", route.get("routing_key", queue)
    return replace(publisher.build(opened, exchange, routing_key), queue=queue)


def _body(text: str, encoding: str | None) -> bytes:
    if encoding == "base64":
        # Some clients break it into lines.
        return base64.b64decode("".join(text.split()), validate=True)
    if encoding and encoding.lower() != "utf-8":
        raise ValueError(f"unknown body_encoding {encoding!r}")
    return text.encode()


def entry_of(stored: bytes, task_id: str) -> tuple[int, bytes]:
    """Its priority, and the entry. Raises `ValueError` if the envelope cannot be read."""
    opened = codec.decode(stored, task_id, inert=True)
    message = {
        "body": base64.b64encode(opened.body).decode(),
        "content-encoding": opened.content_encoding,
        "content-type": opened.content_type,
        "headers": opened.headers,
        "properties": {
            **opened.properties,
            "delivery_info": {"exchange": opened.exchange, "routing_key": opened.routing_key},
            "body_encoding": "base64",
            "delivery_tag": str(uuid4()),
        },
    }
    return priority_of(opened.properties), json.dumps(message).encode()
