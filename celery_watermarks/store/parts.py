"""Divides a send that one script cannot store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from celery_watermarks.records import Outgoing
from celery_watermarks.store.flows import is_controlled, tenant_of

# The most that one script stores, so that none holds Redis up for long. At seven words a
# message it is also within ElastiCache Serverless's 3,999 arguments to a request.
PART_MESSAGES = 500
PART_BYTES = 16_000_000
_MOST_LATER_TENANTS = 100


def by_queue(messages: Sequence[Outgoing]) -> dict[str, list[Outgoing]]:
    queues: dict[str, list[Outgoing]] = {}
    for message in messages:
        queues.setdefault(message.queue, []).append(message)
    return queues


def split(messages: Sequence[Outgoing]) -> Iterator[list[Outgoing]]:
    """The first part has a message of each queue that can refuse, so that it judges them all."""
    # A message that is scheduled, or under flow control, takes twice as long to store.
    are_slow = any(message.due_ms or is_controlled(message) for message in messages)
    most = PART_MESSAGES // 2 if are_slow else PART_MESSAGES
    if len(messages) <= most and sum(len(m.envelope) for m in messages) <= PART_BYTES:
        yield list(messages)
        return
    leaders: dict[str, Outgoing] = {}
    for message in messages:
        if not message.admission.exempt:
            leaders.setdefault(message.queue, message)
    part, size = list(leaders.values()), 0
    for message in messages:
        if leaders.get(message.queue) is message:
            continue
        if len(part) >= most or size >= PART_BYTES:
            yield part
            part, size = [], 0
        part.append(message)
        size += len(message.envelope)
    yield part


def judged_with_first(parts: list[list[Outgoing]]) -> list[Outgoing]:
    return [message for part in parts[1:] for message in part if not message.admission.exempt]


def later_rows(queues: list[str], later: Sequence[Outgoing]) -> list[dict[str, Any]]:
    """What the other parts will add to each queue, for each of the tenants with the most of it."""
    heaviest = Counter(map(tenant_of, later)).most_common(_MOST_LATER_TENANTS)
    named, positions = dict(heaviest), {queue: n for n, queue in enumerate(queues, 1)}
    rows: dict[tuple[str, bytes], dict[str, Any]] = {}
    for message in later:
        tenant = tenant if (tenant := tenant_of(message)) in named else b""
        empty = {"queue": positions[message.queue], "tenant": tenant, "messages": 0, "bytes": 0}
        row = rows.setdefault((message.queue, tenant), empty)
        row["messages"] += 1
        row["bytes"] += 1 + len(message.task_id) + len(message.envelope)
    return list(rows.values())
