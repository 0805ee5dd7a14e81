"""Reads a publish's options."""

from __future__ import annotations

import hashlib
import math
import os
from binascii import b2a_base64
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any
from uuid import UUID

from dateutil.parser import isoparse

from celery_watermarks import values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.records import CONTROL_LANE
from celery_watermarks.store.session import LONGEST_TASK_ID
from celery_watermarks.transport import codec

PUBLISH_ID = "watermarks_id"
PROTOCOL_1_FIELDS = "watermarks_task"
# A property, not a header, so that a retry starts with a clean slate.
FIRST_POSTPONED_AT = "watermarks_postponed_at"

# Celery passes call options that it does not know as properties. These belong to one send, and
# are not stored, so no copy of a received message can carry them.
SEND_PROPERTIES = frozenset(
    {
        PUBLISH_ID,
        PROTOCOL_1_FIELDS,
        "control",
        "delivery_info",
        "idempotency_key",
        "on_saturated",
        "saturation_timeout",
    }
)

SATURATION_POLICIES = ("raise", "wait", "spill")
DEFAULT_SATURATION_TIMEOUT = 30.0
_LOWEST_PRIORITY = 9
_ID_LETTERS = bytes.maketrans(b"+/", b"0_")


def new_publish_id() -> str:
    # It becomes a dead letter's id, which a command line must not take for an option.
    return b2a_base64(os.urandom(12), newline=False).translate(_ID_LETTERS).decode()


def task_id_of(task_fields: Mapping[str, Any]) -> str:
    task_id = task_fields.get("id")
    if type(task_id) is str and task_id.isascii() and len(task_id) <= LONGEST_TASK_ID:
        return task_id
    task_id = str(task_id) if isinstance(task_id, UUID | int) else task_id
    fits = isinstance(task_id, str) and len(task_id.encode(errors="replace")) <= LONGEST_TASK_ID
    return str(task_id).encode(errors="replace").decode() if fits else ""


def lane_of(properties: Mapping[str, Any]) -> int:
    if (control := properties.get("control")) and values.flag("control", control):
        return CONTROL_LANE
    try:
        return 1 + min(max(int(properties.get("priority") or 0), 0), _LOWEST_PRIORITY)
    except (TypeError, ValueError):
        return 1


def due_ms_of(task_fields: Mapping[str, Any]) -> int:
    return _ms_of(task_fields.get("eta"))


def expires_ms_of(task_fields: Mapping[str, Any]) -> int:
    return _ms_of(task_fields.get("expires"))


def expires_ms_in(sealed: bytes) -> int:
    """For a message that is already in its envelope."""
    with suppress(ValueError):
        if b'"expires"' in sealed:
            return expires_ms_of(codec.decode(sealed, "", inert=True).headers)
    return 0


def _ms_of(moment: Any) -> int:
    """A time that cannot be read is left for the worker to judge."""
    if not moment:
        return 0
    try:
        when = moment if isinstance(moment, datetime) else isoparse(moment)
        # Celery takes a naive time for UTC.
        return math.ceil(when.replace(tzinfo=when.tzinfo or timezone.utc).timestamp() * 1000)
    except (AttributeError, OverflowError, TypeError, ValueError):
        return 0


def idempotency_digest(task_name: object, key: object) -> str:
    if key is None:
        return ""
    named = (str(task_name), values.key("idempotency_key", key))
    return hashlib.sha256(ascii(named).encode()).hexdigest()[:32]


def patience_of(properties: Mapping[str, Any]) -> float:
    """How many seconds the sender will wait for room."""
    policy = properties.get("on_saturated")
    if policy is None or values.choice("on_saturated", policy, SATURATION_POLICIES) == "raise":
        return 0
    if policy == "spill":
        raise ConfigurationError(
            "on_saturated='spill' needs an outbox, and this app has none. Use 'raise' or 'wait'."
        )
    timeout = properties.get("saturation_timeout")
    if timeout is None:
        return DEFAULT_SATURATION_TIMEOUT
    return values.seconds("saturation_timeout", timeout)
