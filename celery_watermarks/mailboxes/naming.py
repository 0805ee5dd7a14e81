"""Checks the names and keys that users give, and derives ids from them."""

from __future__ import annotations

import hashlib
from uuid import UUID

from celery_watermarks import values

LONGEST_NAME = 255
REPLIES_PREFIX = "replies."
ANONYMOUS_PREFIX = "anonymous-replies."
ANONYMOUS_EXPIRES = 60 * 60.0

Key = str | int | UUID


def is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable()


def check_name(what: str, name: object) -> None:
    if not is_name(name):
        shown = name[:40] if isinstance(name, str) else name
        values.refuse(what, shown, f"a string of 1 to {LONGEST_NAME} printable characters")


def default_expiry(mailbox: str) -> float | None:
    """A late reply may bring an anonymous client's mailbox back, so the name alone must say."""
    return ANONYMOUS_EXPIRES if mailbox.startswith(ANONYMOUS_PREFIX) else None


def digest(*parts: object) -> str:
    """The same in every process, and of one length whatever the parts are."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
