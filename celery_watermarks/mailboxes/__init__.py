"""Mailboxes, ingress, and request and reply. Using them needs the `protobuf` extra."""

from celery_watermarks.mailboxes.call import Call
from celery_watermarks.mailboxes.client import Client
from celery_watermarks.mailboxes.envelope import Envelope
from celery_watermarks.mailboxes.errors import (
    CallTimeout,
    ClientClosed,
    InvalidPayload,
    RemoteError,
    UnknownCursor,
)
from celery_watermarks.mailboxes.ingress import Ingress
from celery_watermarks.mailboxes.mailbox import Mailbox
from celery_watermarks.mailboxes.source import Source

__all__ = [
    "Call",
    "CallTimeout",
    "Client",
    "ClientClosed",
    "Envelope",
    "Ingress",
    "InvalidPayload",
    "Mailbox",
    "RemoteError",
    "Source",
    "UnknownCursor",
]
