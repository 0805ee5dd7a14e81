"""Counters by series, which outlive their queues so that they never go backwards.

A series is `own:<queue>`, `glob:<pattern>` or `rest:<other>`, escaped. A queue is given one at its
birth, with a random name for this life of it. It changes only to the queue's own, and what was
counted until then stays with the former one.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping
from typing import NamedTuple

from celery_watermarks.limits import MAILBOX_PREFIX, matching
from celery_watermarks.store.keys import escape, unescape

OTHER = "other"
INGRESS_BYTES = "ingress_bytes"

_REPLY_MAILBOXES = (f"{MAILBOX_PREFIX}replies.", f"{MAILBOX_PREFIX}anonymous-replies.")

# As in lua/include/inflow.lua.
INFLOW = struct.Struct("<ddddd")
LATELY = struct.Struct("<ddd")


class Tally(NamedTuple):
    life: bytes
    series: bytes
    counters: dict[str, int]


def may_be_named(queue: str) -> bool:
    """Each client has a mailbox for its replies, and clients come and go."""
    return not queue.startswith(_REPLY_MAILBOXES)


def series_of(queue: str, patterns: Collection[str], is_named: bool) -> str:
    if is_named or queue in patterns:
        return own_series(queue)
    pattern = next(iter(matching(queue, patterns)), "*")
    if pattern not in ("*", MAILBOX_PREFIX + "*"):
        return f"glob:{escape(pattern)}"
    return f"rest:{escape(MAILBOX_PREFIX * queue.startswith(MAILBOX_PREFIX) + OTHER)}"


def own_series(queue: str) -> str:
    return f"own:{escape(queue)}"


def label_of(series: bytes) -> str:
    return unescape(series.partition(b":")[2])


def sent_lately(meta: Mapping[bytes, bytes], prefix: bytes = b"") -> dict[bytes, tuple[float, ...]]:
    """For each node the messages and bytes that are in no inflow yet, and the time of the last."""
    start = prefix + b"lately:"
    found = [(field, value) for field, value in meta.items() if field.startswith(start)]
    return {field.removeprefix(start): LATELY.unpack(value) for field, value in found}


def counters_in(meta: Mapping[bytes, bytes], prefix: bytes = b"") -> dict[str, int]:
    start = prefix + b"count:"
    found = [(field, value) for field, value in meta.items() if field.startswith(start)]
    counters = {field.removeprefix(start).decode(): int(value) for field, value in sorted(found)}
    if inflow := meta.get(prefix + b"ingress"):
        lately = sum(size for _, size, _ in sent_lately(meta, prefix).values())
        counters[INGRESS_BYTES] = int(INFLOW.unpack(inflow)[0] + lately)
    return counters


def tallies_in(queue: str, meta: Mapping[bytes, bytes]) -> list[Tally]:
    """The last is that of the queue's present series."""
    life, own = meta.get(b"life", b""), own_series(queue).encode()
    tallies = [Tally(life, meta.get(b"series", own), counters_in(meta))]
    if former := meta.get(b"former:series"):
        tallies.insert(0, Tally(life, former, counters_in(meta, b"former:")))
    return tallies
