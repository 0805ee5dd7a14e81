"""The exceptions of mailboxes, and of request and reply."""

from __future__ import annotations

from celery_watermarks.errors import NotStored, WatermarksError


class InvalidPayload(NotStored, TypeError):
    """A payload is neither bytes, JSON nor a protobuf message, or is of the wrong type."""


class UnknownCursor(WatermarksError, ValueError):
    """The mailbox never issued this cursor."""


class RemoteError(WatermarksError):
    """A call was answered with an error. A handler raises one to choose the `code`."""

    def __init__(self, code: str, message: str = "", traceback: str = "") -> None:
        super().__init__(code, message, traceback)
        self.code = code
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else str(self.code)


class CallTimeout(WatermarksError, TimeoutError):
    """No reply came in time. The request is stored, so its handler may still run."""


class ClientClosed(WatermarksError):
    """The client was closed before a call was made, or before it had its reply."""
