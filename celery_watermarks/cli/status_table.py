"""Queues as `status` shows them: a row for each, then a line for whatever needs words."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import click

from celery_watermarks import units
from celery_watermarks.cli import output, remarks
from celery_watermarks.facts import MemoryUse, QueueStatus
from celery_watermarks.operations.overview import Overview

COLOURS = {"soft": "yellow", "saturated": "red"}

# Most fleets never need these, and the table is wide enough without them.
_ONLY_IF_USED = ("BLOCKED", "WAIT", "REFUSED/S", "FAILED/S")
_BAR_WIDTH = 10


def print_statuses(overview: Overview, memory: Sequence[MemoryUse] = ()) -> None:
    if queues := overview.queues:
        output.print_rows([*map(_row, queues)], [*map(colour_of, queues)], _ONLY_IF_USED)
    else:
        click.echo("There are no queues.")
    lines = [*_lines(overview)]
    lines += [f"{use.fill} {use.holders} {use.remedy}" for use in memory if use.is_nearly_full]
    if lines:
        click.echo("\n" + "\n".join(map(output.printable, lines)))


def colour_of(queue: QueueStatus) -> str | None:
    return "red" if queue.failing else COLOURS.get(queue.state)


def bar(queue: QueueStatus) -> str | None:
    """Against the nearer hard mark, or else the soft one. It is full only at the mark."""
    share = 1 if queue.state == "saturated" else queue.saturation
    if share is None:
        if not queue.soft:
            return None
        share = queue.depth / queue.soft
    filled = _BAR_WIDTH if share >= 1 else min(math.ceil(share * _BAR_WIDTH), _BAR_WIDTH - 1)
    return f"[{'#' * filled:.<{_BAR_WIDTH}}]"


def _row(queue: QueueStatus) -> dict[str, object]:
    return {
        "QUEUE": queue.name,
        "STATE": queue.state,
        "FILL": bar(queue),
        "DEPTH": queue.depth,
        "SOFT": queue.soft,
        "HARD": queue.hard,
        "READY": queue.ready,
        "BLOCKED": queue.blocked,
        "LEASED": queue.leased,
        "SCHEDULED": queue.scheduled,
        "DEAD": queue.dead,
        "BYTES": units.size(queue.bytes),
        "OLDEST": units.duration(queue.oldest_age) if queue.ready else None,
        "WAIT": units.duration(queue.expected_wait) if queue.expected_wait else None,
        "CONSUMERS": queue.consumers,
        "IN/S": float(queue.ingress_rate),
        "OUT/S": float(queue.drain_rate),
        "REFUSED/S": float(queue.refusal_rate),
        "FAILED/S": float(queue.failure_rate),
    }


def _lines(overview: Overview) -> Iterator[str]:
    for queue in overview.queues:
        for remark in remarks.about(queue):
            yield f"{queue.name}: {remark}"
        for throttle in overview.throttles:
            if throttle.queue == queue.name:
                yield f"{queue.name}: throttle {output.throttle_text(throttle)}"
    for task, since in overview.paused_tasks.items():
        yield f"Task {task!r} has been paused since {output.moment(output.utc(since))}."
