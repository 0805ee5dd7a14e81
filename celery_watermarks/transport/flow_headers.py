"""A message's `Flow`, and its finer priority, as headers.

They are in the envelope so that whatever stores one keeps them: a row, a letter, another broker.
Anyone can write a header, so the readers here skip what is malformed, and never raise.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from celery_watermarks import values
from celery_watermarks.records import (
    CONTROL_LANE,
    FIRST_LANE,
    STEPS_PER_LANE,
    Allowance,
    Flow,
    Outgoing,
    ThrottleUse,
)
from celery_watermarks.transport import codec

TENANT = "watermarks_tenant"
KEYS = "watermarks_flow"
"""A dict with any of `o` (the ordering key), `u` (the unique key), `d` (the debounce, in ms) and
`t` (a list of `[name, key, rate, concurrency, burst]`). An empty `o` says that the task's
`ordered_by` gave no key, so that a worker need not ask it again."""
PRIORITY = "watermarks_priority"
"""From -100 to 100, higher first. 0 ranks as Celery's default priority."""
NAMES = frozenset({TENANT, KEYS, PRIORITY})

LONGEST_KEY = 200
"""In bytes of UTF-8, for a tenant, a key and a throttle's name."""
LEAST_RATE, MOST_RATE = 1e-7, 1e9
_FINEST_PRIORITY = 100


def headers_of(flow: Flow, *, is_ordered: bool = False) -> dict[str, Any]:
    """`is_ordered` says that the task has `ordered_by`, even if that gave no key."""
    keys: dict[str, Any] = {}
    if flow.ordering_key or is_ordered:
        keys["o"] = flow.ordering_key
    if flow.unique_key:
        keys["u"] = flow.unique_key
        if flow.debounce_ms:
            keys["d"] = flow.debounce_ms
    if flow.throttles:
        keys["t"] = [[use.name, use.key, *use.allowance] for use in flow.throttles]
    return {name: value for name, value in ((TENANT, flow.tenant), (KEYS, keys)) if value}


def flow_in(headers: Mapping[str, Any], *, merges: bool = True) -> Flow | None:
    """None for a plain message. Without `merges` the unique key is left out."""
    tenant, keys = tenant_in(headers), headers.get(KEYS)
    if not isinstance(keys, dict):
        return Flow(tenant) if tenant else None
    unique_key, debounce_ms = _key(keys.get("u")) if merges else "", keys.get("d")
    is_debounced = unique_key and _is_count(debounce_ms, 1000 * values.LONGEST_SECONDS)
    listed = keys.get("t")
    uses = filter(None, map(_throttle_use, listed if isinstance(listed, list) else ()))
    flow = Flow(
        tenant,
        _key(keys.get("o")),
        unique_key,
        keys["d"] if is_debounced else 0,
        tuple({use.name: use for use in uses}.values()),
    )
    return flow if any(flow) else None


def tenant_in(headers: Mapping[str, Any]) -> str:
    return _key(headers.get(TENANT))


def has_ordering_key(headers: Mapping[str, Any]) -> bool:
    """Also true if its sender found that it has none."""
    keys = headers.get(KEYS)
    return isinstance(keys, dict) and "o" in keys and keys["o"] == _key(keys["o"])


def drop_unique_key(headers: dict[str, Any]) -> None:
    """For a message that is sent again, and must not be merged with another."""
    if isinstance(keys := headers.get(KEYS), dict):
        headers[KEYS] = {name: value for name, value in keys.items() if name not in ("u", "d")}
        if not headers[KEYS]:
            del headers[KEYS]


def finer_lane(lane: float, headers: Mapping[str, Any]) -> float:
    """The lane that the priority header gives, or else `lane`. Control stays control."""
    priority = headers.get(PRIORITY)
    if lane == CONTROL_LANE or type(priority) is not int or abs(priority) > _FINEST_PRIORITY:
        return lane
    return FIRST_LANE - priority / STEPS_PER_LANE


def restored(row: Outgoing) -> Outgoing:
    """An outbox row's message, with the flow and the lane that only its envelope holds."""
    with suppress(ValueError):
        if b'"watermarks_' in row.envelope:
            parts = codec.decode(row.envelope, row.task_id, inert=True)
            merges = not row.resent and codec.implies_id(parts, row.task_id)
            row.flow = flow_in(parts.headers, merges=merges)
            row.lane = finer_lane(row.lane, parts.headers)
    return row


def whole_lane(lane: float) -> int:
    """What an outbox row's column holds. Rounded down, a high priority would become control."""
    return CONTROL_LANE if lane == CONTROL_LANE else max(math.floor(lane), FIRST_LANE)


def is_key(text: str) -> bool:
    try:
        return len(text.encode()) <= LONGEST_KEY
    except UnicodeEncodeError:
        return False


def _key(value: object) -> str:
    return value if isinstance(value, str) and is_key(value) else ""


def _is_count(value: object, most: int = values.LARGEST) -> bool:
    return type(value) is int and 1 <= value <= most


def _throttle_use(listed: object) -> ThrottleUse | None:
    if not isinstance(listed, list) or len(listed) < 5:
        return None
    name, key, rate, concurrency, burst = listed[:5]
    is_sound = (
        _key(name)
        and key == _key(key)
        and (rate is None or (type(rate) in (int, float) and LEAST_RATE <= rate <= MOST_RATE))
        and (concurrency is None or _is_count(concurrency))
        and _is_count(burst)
    )
    return ThrottleUse(name, key, Allowance(rate, concurrency, burst)) if is_sound else None
