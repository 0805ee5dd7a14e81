"""Describes a message's flow to `lua/include/flow/`, which knows keys by their digests."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from celery_watermarks.records import Allowance, Flow, Outgoing
from celery_watermarks.store.keys import escape

_NO_FLOW = Flow()
_dump = json.JSONEncoder(separators=(",", ":")).encode


def _digest(length: int, *parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:length]


def throttle_digest(name: str) -> str:
    return _digest(12, name)


def throttle_gate(name: str, key: str) -> str:
    return f"G{throttle_digest(name)}{_digest(20, key)}"


def pause_gate(task: str) -> str:
    """SHA-1, since a script works out the same from a message."""
    name = task.encode(errors="replace")
    return f"P{hashlib.sha1(name, usedforsecurity=False).hexdigest()[:32]}"


@lru_cache(maxsize=1024)
def stored_numbers(name: str, allowance: Allowance) -> str:
    numbers = {key: value for key, value in allowance._asdict().items() if value is not None}
    return _dump({"name": escape(name), **numbers})


def is_controlled(message: Outgoing) -> bool:
    return message.lane % 1 != 0 or (message.flow is not None and message.flow != _NO_FLOW)


def tenant_of(message: Outgoing) -> bytes:
    return message.flow.tenant.encode(errors="replace") if message.flow else b""


def keys_of(flow: Flow | None, task: str) -> str:
    if flow is None or not (flow.ordering_key or flow.unique_key or flow.throttles):
        return ""
    keys: dict[str, Any] = {}
    if flow.ordering_key:
        keys["order"] = _digest(24, flow.tenant, flow.ordering_key)
    if flow.unique_key:
        keys["unique"] = _digest(24, flow.tenant, task, flow.unique_key)
        if flow.debounce_ms:
            keys["debounce"] = flow.debounce_ms
    if uses := flow.throttles:
        # A gate that has a key comes first: few others wait there, or lose by a reservation.
        ranked = sorted(uses, key=lambda use: (not use.key, use.name))
        keys["gates"] = list(dict.fromkeys(throttle_gate(use.name, use.key) for use in ranked))
        keys["line"] = _digest(24, flow.tenant, task, keys["gates"])
        keys["numbers"] = {
            throttle_digest(use.name): stored_numbers(use.name, use.allowance) for use in uses
        }
    return _dump(keys)


def rows(messages: Iterable[Outgoing]) -> Sequence[dict[str, Any]]:
    """The list `flows` of a script that is given these messages."""
    return [
        {"position": n, "tenant": tenant_of(one), "keys": keys_of(one.flow, one.task)}
        for n, one in enumerate(messages, 1)
        if is_controlled(one)
    ]
