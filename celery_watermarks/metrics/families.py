"""The name and the meaning of each metric of a queue, and of the outbox."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from celery_watermarks.facts import QueueStatus, State
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.metrics import breakdowns
from celery_watermarks.metrics.building import PREFIX, Fleet, Samples, by_queue
from celery_watermarks.operations.queues import unattended
from celery_watermarks.outbox.storage import Backlog
from celery_watermarks.records import REASONS, Admission
from celery_watermarks.store.tallies import INGRESS_BYTES, OTHER

_SUMS: dict[str, tuple[str, Callable[[QueueStatus], float]]] = {
    "queue_depth": ("Messages that count against the marks.", lambda q: q.depth),
    "queue_bytes": ("Size of the unacknowledged messages.", lambda q: q.bytes),
    "queue_consumers": ("Connections that consume the queue.", lambda q: q.consumers),
    "queue_unattended": ("Ready messages that no consumer is there for.", unattended),
    "queue_paused": ("1 while an operator has paused it.", lambda q: q.paused),
    "queue_overridden": ("1 while an override is in force.", lambda q: bool(q.override)),
    "queue_enforced": ("0 if its limits refuse nothing.", lambda q: q.enforce),
    "dead_letters_bytes": ("Size of the dead letters in Redis.", lambda q: q.dead_bytes),
    "dead_letters_piled_up": (
        "1 while the dead letters in Redis are past their soft mark.",
        lambda q: q.dead_state != "ok",
    ),
    "ingress_bytes_per_second": ("Bytes accepted, smoothed.", lambda q: q.ingress_byte_rate),
    "ingress_messages_per_second": ("Messages accepted, smoothed.", lambda q: q.ingress_rate),
    "drain_messages_per_second": (
        "Messages acknowledged or buried, smoothed.",
        lambda q: q.drain_rate,
    ),
    "refused_messages_per_second": ("Messages refused, smoothed.", lambda q: q.refusal_rate),
    "failed_tasks_per_second": ("Tasks that fail for good, smoothed.", lambda q: q.failure_rate),
    "queue_failing": ("1 while its tasks keep failing.", lambda q: q.failing),
    "queue_overdue_leases": (
        "Leases that are far older than their task's usual run.",
        lambda q: q.overdue_leases,
    ),
}
_HIGHEST = {
    "queue_oldest_age_seconds": ("How long the oldest ready message has waited.", "oldest_age"),
    "queue_saturation_ratio": ("How much of the nearer hard mark is used.", "saturation"),
    "queue_expected_wait_seconds": ("How long the ready work will take.", "expected_wait"),
    "queue_oldest_lease_age_seconds": ("Since the oldest lease's claim.", "oldest_lease_age"),
}
_MARKS = {
    "queue_soft_mark": ("The depth at which an episode opens.", "soft"),
    "queue_hard_mark": ("The depth at which ordinary sends are refused.", "hard"),
    "queue_hard_mark_bytes": ("The size past which ordinary sends are refused.", "hard_bytes"),
    "queue_ceiling": ("The depth at which sends from tasks are refused.", "ceiling"),
    "queue_soft_wait_seconds": ("The wait at which an episode opens.", "soft_wait"),
    "queue_hard_wait_seconds": ("The wait past which ordinary sends are refused.", "hard_wait"),
    "queue_tenant_hard_mark": ("The cap on one tenant's depth.", "tenant_hard"),
}
_COUNTERS = {
    "accepted": ("Messages stored, exempt ones included.", "accepted"),
    "refused": ("Messages refused at a mark, or at maxmemory.", "refused"),
    "would_refuse": ("Messages that only `enforce: false` let in.", "would_refuse"),
    "acknowledged": ("Messages acknowledged.", "acknowledged"),
    "merged": ("Repeats merged into a message that was waiting.", "merged"),
    "failed": ("Tasks that failed for good, as their workers report.", "failed"),
    "redelivered": ("Messages made ready again after a lease ended.", "redelivered"),
    "purged": ("Messages deleted by a purge.", "purged"),
    "episodes": ("Episodes opened.", "episodes"),
    "ingress_bytes": ("Bytes accepted.", INGRESS_BYTES),
}
_MAILBOX_COUNTERS = {
    "mailbox_stalls": ("Times that a saturated queue held ingress up.", "stalls"),
    "mailbox_expired": ("Envelopes that expired with an abandoned mailbox.", "expired"),
}
_SPLIT_COUNTERS = {
    "exempt": (
        "Messages admitted whatever the marks.",
        "kind",
        {kind: f"exempt:{kind}" for kind in (*(a.value for a in Admission if a.exempt), "beat")},
    ),
    "buried": ("Messages buried.", "reason", {reason: f"buried:{reason}" for reason in REASONS}),
    "dead_letters_trimmed": (
        "Dead letters deleted to keep within max_dead and max_dead_bytes.",
        "kind",
        {"work": "trimmed", "expendable": "trimmed_expendable"},
    ),
}


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(PREFIX + name, meaning, value=value)


def of_queues(fleet: Fleet) -> Iterator[Metric]:
    total = sum(queue.depth for series in fleet.values() for queue in series.queues)
    yield gauge("backlog", "The depth of all queues together.", total)
    yield from _levels(fleet)
    yield from _splits(fleet)
    yield from _counters(fleet)
    yield from _nodes(fleet)
    yield from breakdowns.of_queues(fleet)


def of_dead_letters(fleet: Fleet, archived: Mapping[str, int]) -> Iterator[Metric]:
    label_of = {queue.name: label for label, series in fleet.items() for queue in series.queues}
    held = Counter({(label, "redis"): sum(q.dead for q in s.queues) for label, s in fleet.items()})
    for queue, letters in archived.items():
        held[label_of.get(queue, OTHER), "archive"] += letters
    yield by_queue(GaugeMetricFamily, "dead_letters", "Dead letters held.", held.items(), "store")


def of_outbox(backlog: Backlog) -> Iterator[Metric]:
    yield gauge("outbox_pending", "Outbox rows that are not yet published.", backlog.pending)
    yield gauge("outbox_paced", "Those of them that wait for room in a queue.", backlog.paced)
    meaning = "Age of the oldest pending row that is not paced."
    yield gauge("outbox_oldest_age_seconds", meaning, backlog.oldest_age)


def _levels(fleet: Fleet) -> Iterator[Metric]:
    for name, (meaning, read) in _SUMS.items():
        sums = (((label,), sum(map(read, series.queues))) for label, series in fleet.items())
        yield by_queue(GaugeMetricFamily, name, meaning, sums)
    for name, (meaning, field) in _MARKS.items():
        marks = (((label,), getattr(s.only, field)) for label, s in fleet.items() if s.only)
        yield by_queue(GaugeMetricFamily, name, meaning, (m for m in marks if m[1] is not None))
    for name, (meaning, field) in _HIGHEST.items():
        yield by_queue(GaugeMetricFamily, name, meaning, _highest(fleet, attrgetter(field)))


def _highest(fleet: Fleet, read: Callable[[QueueStatus], float | None]) -> Samples:
    for label, series in fleet.items():
        if known := [value for value in map(read, series.queues) if value is not None]:
            yield (label,), max(known)


def _splits(fleet: Fleet) -> Iterator[Metric]:
    messages = (
        ((label, state), sum(getattr(queue, state) for queue in series.queues))
        for label, series in fleet.items()
        for state in ("ready", "blocked", "leased", "scheduled")
    )
    yield by_queue(GaugeMetricFamily, "queue_messages", "Messages by state.", messages, "state")
    states = (
        ((label, state), sum(queue.state == state for queue in series.queues))
        for label, series in fleet.items()
        for state in get_args(State)
    )
    yield by_queue(GaugeMetricFamily, "queue_state", "1 for the state it is in.", states, "state")


def _counters(fleet: Fleet) -> Iterator[Metric]:
    """Each starts at 0, or `increase` would miss the first of its events."""
    mailboxes = {label: s for label, s in fleet.items() if label.startswith(MAILBOX_PREFIX)}
    for table, some in ((_COUNTERS, fleet), (_MAILBOX_COUNTERS, mailboxes)):
        for name, (meaning, counter) in table.items():
            totals = (((label,), series.counters[counter]) for label, series in some.items())
            yield by_queue(CounterMetricFamily, name, meaning, totals)
    for name, (meaning, split_by, counters) in _SPLIT_COUNTERS.items():
        parts = (
            ((label, part), series.counters[counter])
            for label, series in fleet.items()
            for part, counter in counters.items()
        )
        yield by_queue(CounterMetricFamily, name, meaning, parts, split_by)


def _nodes(fleet: Fleet) -> Iterator[Metric]:
    totals: defaultdict[tuple[str, ...], float] = defaultdict(float)
    rates: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for label, series in fleet.items():
        if not series.only:
            totals[label, OTHER] = series.counters[INGRESS_BYTES]
            rates[label, OTHER] = sum(queue.ingress_byte_rate for queue in series.queues)
        for inflow in series.only.producers if series.only else ():
            totals[label, inflow.node] += inflow.total_bytes
            rates[label, inflow.node] += inflow.byte_rate
    meaning = "Bytes accepted from a producing node."
    yield by_queue(CounterMetricFamily, "node_ingress_bytes", meaning, totals.items(), "node")
    meaning = "Bytes accepted from a producing node, smoothed."
    yield by_queue(
        GaugeMetricFamily, "node_ingress_bytes_per_second", meaning, rates.items(), "node"
    )
