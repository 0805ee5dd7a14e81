"""What needs words about a queue, most urgent first."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from celery_watermarks import units
from celery_watermarks.cli import output
from celery_watermarks.facts import Portion, QueueStatus, Refused
from celery_watermarks.operations.queues import unattended

_MOST_NAMED = 3
_FURTHEST_FORECAST = 24 * 60 * 60


def about(queue: QueueStatus) -> Iterator[str]:
    yield from troubles(queue)
    yield from _limits(queue)
    if trend := forecast(queue):
        yield f"{trend} at these rates"
    yield from causes(queue)
    if queue.wait and queue.run_time and queue.ready + queue.blocked:
        wait, run = queue.wait, queue.run_time
        yield (
            f"tasks wait {output.time_taken(wait.p50)} (p99 {output.time_taken(wait.p99)}) "
            f"and run for {output.time_taken(run.p50)} (p99 {output.time_taken(run.p99)})"
        )


def troubles(queue: QueueStatus) -> Iterator[str]:
    if queue.failing:
        yield "its tasks keep failing"
    if queue.paused:
        yield "paused"
    if unattended(queue):
        yield "no consumer"
    if queue.overdue_leases:
        yield f"overdue leases: {queue.overdue_leases:,}; see `watermarks leases`"
    if queue.dead_state != "ok":
        effect = "new work is refused" if queue.dead_state == "saturated" else "past the soft mark"
        yield f"dead letters take {units.size(queue.dead_bytes)}: {effect}"
    if queue.episode_since and queue.state != "ok":
        lasted = units.duration(max(time.time() - queue.episode_since, 0))
        yield f"backed up for {lasted}, since {output.moment(output.utc(queue.episode_since))}"


def forecast(queue: QueueStatus) -> str | None:
    if queue.full_in and queue.full_in < _FURTHEST_FORECAST:
        return f"full in {units.duration(queue.full_in)}"
    return f"empty in {units.duration(queue.empty_in)}" if queue.empty_in else None


def _limits(queue: QueueStatus) -> Iterator[str]:
    if queue.override:
        yield f"override {output.override_text(queue.override)}"
    if not queue.enforce:
        yield f"not enforced; {queue.counters.get('would_refuse', 0):,} would have been refused"
    waits = {"soft_wait": queue.soft_wait, "hard_wait": queue.hard_wait}
    marks = [f"{name} {seconds:g} s" for name, seconds in waits.items() if seconds]
    if queue.tenant_hard is not None:
        marks.append(f"tenant_hard {queue.tenant_hard:,}")
    if queue.tenant_weights:
        marks.append(f"weights for {len(queue.tenant_weights):,} of its tenants")
    if marks:
        yield ", ".join(marks)


def causes(queue: QueueStatus) -> Iterator[str]:
    if queue.tasks:
        yield f"holds {_deepest(queue.tasks, '~' * queue.tasks_are_sampled)}"
    if queue.tenants:
        yield f"for tenants {_deepest(queue.tenants)}"
    busiest = [one for one in queue.producers[:_MOST_NAMED] if one.rate]
    if queue.depth and busiest and (total := sum(one.byte_rate for one in queue.producers)):
        yield "fed by " + ", ".join(
            f"{one.node} ({one.byte_rate / total:.0%}, {units.size(one.byte_rate)}/s)"
            for one in busiest
        )
    if (refusals := queue.refusals).total:
        kinds = {"of": refusals.tasks, "for": refusals.tenants, "from": refusals.producers}
        whose = [f"{word} {_shares(some, refusals.total)}" for word, some in kinds.items() if some]
        yield "; ".join([f"refused {refusals.total:,} in 5 min", *whose])


def _deepest(portions: Sequence[Portion], sign: str = "") -> str:
    return ", ".join(f"{one.name} ({sign}{one.depth:,})" for one in portions[:_MOST_NAMED])


def _shares(some: Sequence[Refused], total: int) -> str:
    return ", ".join(f"{one.name} ({one.count / total:.0%})" for one in some[:_MOST_NAMED])
