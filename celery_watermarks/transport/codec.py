"""A message as bytes: one byte of format, a line of JSON, then the body as it was given.

A Celery task's headers are mostly defaults and repeats, so its format keeps only what differs
from a template. The templates are part of the stored format, and must never change.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from kombu.utils.json import JSONEncoder, loads

_PLAIN = b"\x01"
_TASK = b"\x02"

_dump = JSONEncoder(separators=(",", ":")).encode
_scan = json.JSONDecoder().raw_decode


class MessageParts(NamedTuple):
    body: bytes
    content_type: str | None
    content_encoding: str | None
    headers: dict[str, Any]
    properties: dict[str, Any]
    exchange: str
    routing_key: str


def load_json(encoded: bytes) -> Any:
    """As Kombu's `loads`, which builds a decoder each time, and calls its hook for each object."""
    text = encoded.decode()
    if "__type__" not in text and "\\u" not in text and text[:1] == "[":
        value, end = _scan(text)
        if end == len(text):
            return value
    return loads(text)


def _task_headers(task_id: str, task: Any, origin: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return {
        "lang": "py",
        "task": task,
        "id": task_id,
        "shadow": None,
        "eta": None,
        "expires": None,
        "group": None,
        "group_index": None,
        "retries": 0,
        "timelimit": [None, None],
        "root_id": task_id,
        "parent_id": None,
        "argsrepr": args,
        "kwargsrepr": kwargs,
        "origin": origin,
        "ignore_result": False,
        "replaced_task_nesting": 0,
        "stamped_headers": None,
        "stamps": {},
    }


def _task_properties(task_id: str, reply_to: Any) -> dict[str, Any]:
    return {"correlation_id": task_id, "reply_to": reply_to, "delivery_mode": 2, "priority": 0}


_HEADER_NAMES = _task_headers("", None, None, None, None).keys()
_PROPERTY_NAMES = _task_properties("", None).keys()
_NO_CANVAS = b', {"callbacks": null, "errbacks": null, "chain": null, "chord": null}]'
MOST_BYTES_SAVED = len(_NO_CANVAS)
"""By how much an envelope can be shorter than its body."""
_ABSENT = object()


def _differences(actual: dict[str, Any], template: dict[str, Any]) -> dict[str, Any]:
    # Types count too, since 0 == False.
    return {
        name: value
        for name, value in actual.items()
        if (usual := template.get(name, _ABSENT)) is not value
        and (type(usual) is not type(value) or usual != value)
    }


def encode(envelope: MessageParts, task_id: str) -> bytes:
    """`task_id` is stored beside the result, and must be given to `decode` again."""
    body, content_type, content_encoding, headers, properties, exchange, routing_key = envelope
    if not (headers.keys() >= _HEADER_NAMES and properties.keys() >= _PROPERTY_NAMES):
        return b"".join((_PLAIN, _dump(envelope[1:]).encode(), b"\n", body))
    named = (headers["task"], headers["origin"], headers["argsrepr"], headers["kwargsrepr"])
    usual_type = content_type == "application/json" and content_encoding == "utf-8"
    no_canvas = body.endswith(_NO_CANVAS)
    head = (
        *named,
        properties["reply_to"],
        exchange,
        routing_key,
        0 if usual_type else (content_type, content_encoding),
        int(no_canvas),
        _differences(headers, _task_headers(task_id, *named)),
        _differences(properties, _task_properties(task_id, properties["reply_to"])),
    )
    body = body[: -len(_NO_CANVAS)] if no_canvas else body
    return b"".join((_TASK, _dump(head).encode(), b"\n", body))


def implies_id(envelope: MessageParts, task_id: str) -> bool:
    """Whether it is encoded without its task's id, so that a merge can store it under another."""
    headers, properties = envelope.headers, envelope.properties
    is_task = headers.keys() >= _HEADER_NAMES and properties.keys() >= _PROPERTY_NAMES
    return is_task and headers["id"] == task_id


def decode(stored: bytes, task_id: str, *, inert: bool = False) -> MessageParts:
    """Raises `ValueError` on anything else. `inert` runs none of Kombu's registered decoders."""
    line, newline, body = stored[1:].partition(b"\n")
    try:
        if not newline or stored[:1] not in (_PLAIN, _TASK):
            raise ValueError("unknown format")
        head = json.loads(line) if inert else load_json(line)
        if stored[:1] == _PLAIN:
            content_type, encoding, headers, properties, exchange, routing_key = head
            return MessageParts(
                body, content_type, encoding, {**headers}, {**properties}, exchange, routing_key
            )
        *named, reply_to, exchange, routing_key, content, no_canvas, headers, properties = head
        content_type, encoding = content or ("application/json", "utf-8")
        return MessageParts(
            body + _NO_CANVAS if no_canvas else body,
            content_type,
            encoding,
            _task_headers(task_id, *named) | headers,
            _task_properties(task_id, reply_to) | properties,
            exchange,
            routing_key,
        )
    except Exception as error:  # a registered decoder may raise anything
        raise ValueError(f"The stored envelope cannot be read: {error!r}") from error
