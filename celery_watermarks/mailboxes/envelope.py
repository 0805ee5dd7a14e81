"""An envelope as Python sees it, and its way to and from `envelope.proto`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from celery_watermarks import values
from celery_watermarks.mailboxes import protobuf
from celery_watermarks.mailboxes.errors import InvalidPayload, RemoteError

VERSION = 1
JSON = "application/json"
PROTOBUF = "application/x-protobuf"
BYTES = "application/octet-stream"

_TEXTS = ("service", "method", "idempotency_key", "correlation_id", "reply_to")


@dataclass(frozen=True, kw_only=True)
class Envelope:
    cursor: str = ""
    payload: Any = None
    """Bytes, a JSON value, or a protobuf message (its bytes, if this process lacks the type)."""
    payload_type: str = ""
    """The full name of a protobuf payload's type."""
    error: RemoteError | None = None
    service: str = ""
    method: str = ""
    idempotency_key: str = ""
    correlation_id: str = ""
    reply_to: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    malformed: str = ""
    """Why it could not be read in full. Empty for a sound envelope."""
    original: bytes | None = field(default=None, repr=False, compare=False)
    """The bytes that it was read from."""

    def result(self) -> Any:
        """A reply's payload, or its error raised."""
        if self.malformed:
            raise RemoteError("invalid_reply", self.malformed)
        if self.error:
            raise RemoteError(*self.error.args)
        return self.payload

    def to_bytes(self) -> bytes:
        if not isinstance(self.headers, Mapping):
            values.refuse("headers", self.headers, "a dict of strings")
        message = protobuf.envelope_class()(
            version=VERSION,
            headers={
                _text("A header's name", name): _text(f"Header {name!r}", value)
                for name, value in self.headers.items()
            },
            **{name: _text(name, getattr(self, name)) for name in _TEXTS},
        )
        if error := self.error:
            message.error.code = _tamed(error.code)
            message.error.message = _tamed(error.message)
            message.error.traceback = _tamed(error.traceback)
        else:
            body = message.payload
            body.data, body.content_type, body.message_type = _pack(self.payload, self.payload_type)
        return bytes(message.SerializeToString())

    @classmethod
    def from_bytes(cls, data: bytes, cursor: str = "") -> Envelope:
        """Bad bytes raise nothing, so that they cannot block a reader: see `malformed`."""
        message_class = protobuf.envelope_class()
        fields: dict[str, Any] = {"cursor": cursor, "original": data}
        try:
            message = protobuf.parse(message_class, data)
            fields.update({name: getattr(message, name) for name in _TEXTS})
            fields.update(headers=dict(message.headers), payload_type=message.payload.message_type)
            if message.version != VERSION:
                raise ValueError(f"its version is {message.version}, and only {VERSION} is known")
            if message.HasField("error"):
                error = message.error
                fields["error"] = RemoteError(error.code, error.message, error.traceback)
            elif message.HasField("payload"):
                fields["payload"] = _unpack(message.payload)
        except (RecursionError, ValueError) as error:
            fields["malformed"] = f"The envelope is malformed: {error}."
        return cls(**fields)


def _text(name: str, value: object) -> str:
    text = values.text(name, value)
    if not text.isascii() and _tamed(text) != text:
        values.refuse(name, value, "a string without lone surrogates")
    return text


def _tamed(value: object) -> str:
    """An error must reach its caller whatever its text is like."""
    return str(value).encode(errors="backslashreplace").decode()


def _pack(payload: Any, payload_type: str) -> tuple[bytes, str, str]:
    if isinstance(payload, bytes | bytearray | memoryview):
        return bytes(payload), PROTOBUF if payload_type else BYTES, payload_type
    if protobuf.is_message(payload):
        return payload.SerializeToString(), PROTOBUF, payload.DESCRIPTOR.full_name
    try:
        return json.dumps(payload, allow_nan=False, separators=(",", ":")).encode(), JSON, ""
    except (RecursionError, TypeError, ValueError) as error:
        raise InvalidPayload(
            f"The payload cannot be written as JSON: {error}. Give bytes, a protobuf message, or "
            "plain dicts, lists, strings and numbers."
        ) from None


def _unpack(payload: Any) -> Any:
    if payload.content_type == JSON:
        try:
            return json.loads(payload.data)
        except ValueError as error:
            raise ValueError(f"its payload is not JSON ({error})") from None
    if payload.content_type == PROTOBUF and (known := protobuf.known_class(payload.message_type)):
        return protobuf.parse(known, payload.data)
    return payload.data
