"""A received message, which knows when to be buried instead of acknowledged."""

from __future__ import annotations

import sys
from typing import Any

import kombu

from celery_watermarks.transport.envelope import Envelope


class Message(kombu.Message):  # type: ignore[misc]
    _decoding_error: BaseException | None = None

    def __init__(self, envelope: Envelope, channel: Any, tag: int, redelivered: bool) -> None:
        route = {"exchange": envelope.exchange, "routing_key": envelope.routing_key}
        delivery_info = {**route, "redelivered": redelivered}
        envelope.properties["delivery_info"] = delivery_info
        super().__init__(
            body=envelope.body,
            delivery_tag=tag,
            content_type=envelope.content_type,
            content_encoding=envelope.content_encoding,
            delivery_info=delivery_info,
            properties=envelope.properties,
            headers=envelope.headers,
            channel=channel,
        )

    def _decode(self) -> Any:
        try:
            payload = super()._decode()
        except Exception as error:
            self._decoding_error = error
            raise
        self._decoding_error = None
        return payload

    @property
    def unreadable(self) -> BaseException | None:
        """Why the body could not be read. Celery acknowledges such a message, to be rid of it."""
        return self.errors[0][1] if self.errors else self._decoding_error

    def why_rejected(self) -> tuple[str, str]:
        """The reason and the detail for its dead letter.

        Celery rejects from inside its `except` clauses, and signals the cause only afterwards.
        """
        if self.unreadable:
            return "undecodable", repr(self.unreadable)
        error = sys.exc_info()[1]
        task = self.headers.get("task") or (
            self._decoded_cache.get("task") if isinstance(self._decoded_cache, dict) else None
        )
        if isinstance(error, KeyError) and task and error.args == (task,):
            return "unregistered", f"The worker has no task named {task!r}."
        if isinstance(error, KeyError | TypeError) and not task:
            return "undecodable", "It is not a task message."
        if type(error).__name__ == "InvalidTaskError":
            return "undecodable", repr(error)
        return "rejected", "Its consumer rejected it without asking for a redelivery."
