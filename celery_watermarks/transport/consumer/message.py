"""A received message, which can say why its consumer could not use it."""

from __future__ import annotations

import sys
from typing import Any

import kombu
from kombu import serialization
from kombu.utils.json import loads

from celery_watermarks.records import Death
from celery_watermarks.store.leasing import Lease
from celery_watermarks.transport.codec import MessageParts, load_json

_JSON = "application/json"
_TYPED = b"__type__"


def _is_kombus_json(content_type: str | None) -> bool:
    return content_type == _JSON and serialization.registry._decoders.get(_JSON) is loads


def load_body(body: bytes, content_type: str | None, encoding: str | None, accept: Any) -> Any:
    """As `kombu.serialization.loads`, and quicker for JSON."""
    if _is_kombus_json(content_type) and _JSON in (accept or ()):
        try:
            return load_json(body)
        except Exception:
            pass  # Kombu will fail too, and in its own terms.
    return serialization.loads(body, content_type, encoding, accept=accept)


class Message(kombu.Message):  # type: ignore[misc]
    lease: Lease | None = None
    """A broadcast has none."""
    ready_at: float
    """When it was sent or fell due, as a Unix time."""
    is_suspect = False
    """It has been lost with a holder before, so its start must be recorded."""
    _decoding_error: BaseException | None = None

    def __init__(self, envelope: MessageParts, channel: Any, tag: int, redelivered: bool) -> None:
        body, content_type, encoding, headers, properties, exchange, routing_key = envelope
        route = {"exchange": exchange, "routing_key": routing_key, "redelivered": redelivered}
        properties["delivery_info"] = route
        super().__init__(
            body, tag, content_type, encoding, route, properties, headers, channel=channel
        )

    @property
    def decoded(self) -> Any:
        """The payload if the body has been decoded, and otherwise None."""
        return self._decoded_cache

    @property
    def is_plain_json(self) -> bool:
        """Whether decoding runs none of the user's code, and so gives the same at any time."""
        body = self.body
        return _is_kombus_json(self.content_type) and type(body) is bytes and _TYPED not in body

    def take_payload(self) -> Any:
        """The payload, for the caller to keep and change. Whoever asks next gets a new one."""
        payload, self._decoded_cache = self.payload, None
        return payload

    def _decode(self) -> Any:
        try:
            payload = load_body(self.body, self.content_type, self.content_encoding, self.accept)
        except Exception as error:
            self._decoding_error = error
            raise
        self._decoding_error = None
        return payload

    @property
    def unreadable(self) -> BaseException | None:
        """Why the body could not be read. Celery acknowledges such a message, to be rid of it."""
        return self.errors[0][1] if self.errors else self._decoding_error

    def death_on_ack(self) -> Death | None:
        return undecodable(self.unreadable) if self.unreadable else None

    def death_on_reject(self) -> Death:
        """The cause, from the error being handled: Celery rejects inside its `except` clauses."""
        if death := self.death_on_ack():
            return death
        error = sys.exc_info()[1]
        task = self.headers.get("task") or (
            self._decoded_cache.get("task") if isinstance(self._decoded_cache, dict) else None
        )
        if isinstance(error, KeyError | TypeError) and not task:
            return Death("undecodable", "It is not a task message.")
        if error and type(error).__name__ == "InvalidTaskError":
            return undecodable(error)
        return Death("rejected", "Its consumer rejected it without asking for a redelivery.")


def undecodable(error: BaseException) -> Death:
    return Death("undecodable", str(error), type(error).__name__)
