"""What the store tells of queues: to the CLI, the admin, the metrics and callers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from celery_watermarks import units
from celery_watermarks.records import Allowance

State = Literal["ok", "soft", "saturated"]

_HOLDERS = {
    "messages": ("messages", "Add workers, set marks that fit"),
    "dead_letters": ("dead letters", "Replay or discard them with `celery watermarks dead`"),
    "idempotency_keys": (
        "idempotency keys",
        "Lower idempotency_seconds and keep a worker running, which deletes expired keys",
    ),
    "remembered_ids": ("ids of finished or revoked tasks", "Keep a worker running to forget them"),
    "other": (
        "results, other keys and buffers",
        "Lower result_expires, move other data to another Redis",
    ),
}
_LEAST_NAMED_BYTES = 50_000


@dataclass(frozen=True)
class Override:
    """An operator's change to some limits of the queues that match a pattern."""

    pattern: str
    limits: dict[str, Any]
    """Only the keys that it changes. `None` lifts a mark."""
    ends_at: float
    """A Unix time, by Redis's clock."""


@dataclass(frozen=True)
class Inflow:
    """What one node sends to one queue. The rates are a second, smoothed."""

    node: str
    rate: float
    byte_rate: float
    total_bytes: int


@dataclass(frozen=True)
class Portion:
    """How much of a queue's depth one tenant or one task has."""

    name: str
    depth: int


@dataclass(frozen=True)
class Refused:
    """How many sends of one tenant, task or producer were refused."""

    name: str
    count: int


@dataclass(frozen=True)
class Refusals:
    """Whose sends a queue has refused in the last five minutes, the most refused first.

    Only so many are named, so a list may add up to less than `total`.
    """

    total: int = 0
    tenants: tuple[Refused, ...] = ()
    tasks: tuple[Refused, ...] = ()
    producers: tuple[Refused, ...] = ()


@dataclass(frozen=True)
class Percentiles:
    """In seconds, each to within a tenth."""

    p50: float
    p95: float
    p99: float


@dataclass(frozen=True)
class TaskStatus:
    """One task in one queue. The rates and percentiles are of about the last minute that it ran."""

    queue: str
    name: str
    depth: int = 0
    """Its messages in the queue, at any stage."""
    is_sampled: bool = False
    """`depth` is an estimate."""
    run_rate: float = 0
    """Runs that end a second, in whatever way."""
    failure_rate: float = 0
    retry_rate: float = 0
    runs: int = 0
    """Since the queue began to keep figures for it. It forgets a task after an idle week."""
    failures: int = 0
    wait: Percentiles | None = None
    """From when it was sent, or fell due, to its start."""
    run_time: Percentiles | None = None
    last_ran_at: float | None = None
    refused: int = 0
    """Sends in the last five minutes."""


@dataclass(frozen=True)
class LeaseStatus:
    """A message that a consumer holds. Times are Unix times, by Redis's clock."""

    queue: str
    id: str
    token: str
    """Tells this lease from a later one on the same message."""
    task: str | None
    task_id: str
    holder: str | None
    """The worker's name. None until it has reported, and for any other kind of consumer."""
    since: float | None
    """When it was claimed. None if an older release claimed it."""
    age: float | None
    started: bool | None
    """None if its holder has not said. A worker reports every few seconds."""
    running_for: float | None
    """Seconds since it started."""
    usual_run: float | None
    """Seconds within which 99 of 100 runs of its task end. None if too few have."""
    is_overdue: bool
    """It is far older than that."""
    lapses_at: float


@dataclass(frozen=True)
class HistoryPoint:
    """One minute or one hour of a queue. The counts are totals for it, not rates."""

    at: float
    """Its start, as a Unix time."""
    depth: int = 0
    """The highest that was seen."""
    oldest_age: float = 0
    """The greatest age of a ready message, in seconds. It rises in a stall, when `wait` is None."""
    sent: int = 0
    refused: int = 0
    acknowledged: int = 0
    buried: int = 0
    wait: Percentiles | None = None
    """Of the tasks that ended in it."""


@dataclass(frozen=True)
class Span:
    """A time in which an episode was open, or an override was in force."""

    start: float
    end: float | None
    """None while it lasts."""
    override: Override | None = None


@dataclass(frozen=True)
class History:
    queue: str
    step: int
    """The seconds in a point: 60 or 3,600."""
    now: float
    points: tuple[HistoryPoint, ...] = ()
    """Oldest first and without gaps, from when the queue was first used. The last is unfinished."""
    episodes: tuple[Span, ...] = ()
    """Oldest first. Those less than a minute apart are joined."""
    overrides: tuple[Span, ...] = ()


@dataclass(frozen=True)
class ThrottleStatus:
    queue: str
    name: str
    allowance: Allowance
    """The numbers in force."""
    declared: Allowance
    """Those of the last worker to start."""
    override_ends_at: float | None = None


@dataclass(frozen=True)
class QueueStatus:
    name: str
    state: State
    depth: int
    ready: int
    leased: int
    scheduled: int
    bytes: int
    dead: int
    oldest_age: float
    """Seconds that the longest-waiting ready message has waited; 0 if none is ready."""
    soft: int | None
    hard: int | None
    hard_bytes: int | None
    ceiling: int | None
    overflow: str
    enforce: bool
    drain_rate: float
    """Acknowledgements and burials a second, smoothed."""
    counters: dict[str, int]
    ceiling_bytes: int | None = None
    saturation: float | None = None
    """How much of the nearer hard mark is used: 1 is all. None without a hard mark."""
    paused: bool = False
    override: Override | None = None
    """The strongest of those in force. The marks above have them all applied."""
    ingress_rate: float = 0
    """Accepted messages a second, smoothed."""
    ingress_byte_rate: float = 0
    full_in: float | None = None
    """Seconds until a hard mark is met at these rates, or None if it never is."""
    empty_in: float | None = None
    """Seconds until nothing is ready, blocked or leased, or None if the queue is not shrinking."""
    consumers: int = 0
    producers: tuple[Inflow, ...] = ()
    """Busiest first."""
    archived: int | None = 0
    """How many of `dead` are in the app's archive. None if that could not be read."""
    dead_bytes: int = 0
    """The size of the dead letters in Redis."""
    dead_state: State = "ok"
    """Those letters against their marks. If they are `saturated`, so is the queue."""
    blocked: int = 0
    """Held by a throttle, an ordering key or a paused task. It is part of the depth."""
    expected_wait: float | None = 0
    """Seconds that the ready work will take, at the rate when busy. None if that is not known."""
    episode_since: float | None = None
    """When the present episode began, as a Unix time."""
    soft_wait: float | None = None
    hard_wait: float | None = None
    tenant_hard: int | None = None
    tenant_weights: dict[str, float] = field(default_factory=dict)
    tenants: tuple[Portion, ...] = ()
    """The deepest few, deepest first."""
    tasks: tuple[Portion, ...] = ()
    """The same for tasks. Scheduled and leased messages count too."""
    tasks_are_sampled: bool = False
    """The queue is too deep to read whole, so `tasks` is an estimate from an even sample."""
    refusal_rate: float = 0
    """Refused messages a second, smoothed."""
    refusals: Refusals = Refusals()
    failure_rate: float = 0
    """Tasks a second that fail for good, smoothed. A retry is not a failure."""
    failing: bool = False
    """Its last several tasks have all failed, or nearly all."""
    wait: Percentiles | None = None
    """How long its tasks have lately waited to start. None if none has ended in five minutes."""
    run_time: Percentiles | None = None
    oldest_lease_age: float = 0
    """Seconds since the oldest lease was claimed; 0 if there is none."""
    overdue_leases: int = 0
    """How many leases are far older than their task's usual run."""


@dataclass(frozen=True)
class MemoryUse:
    """What holds one master's memory, in bytes. All but the first two figures are estimates."""

    address: str
    used: int
    maxmemory: int
    """0 if it has none."""
    messages: int
    dead_letters: int
    idempotency_keys: int
    remembered_ids: int
    """Of revoked tasks, and of messages that have left their queues."""
    other: int

    @property
    def is_nearly_full(self) -> bool:
        return 0 < 0.9 * self.maxmemory <= self.used

    @property
    def fill(self) -> str:
        used, limit = units.size(self.used), units.size(self.maxmemory)
        return f"Redis at {self.address} uses {used} of its maxmemory of {limit}."

    @property
    def holders(self) -> str:
        parts = [f"{_HOLDERS[name][0]} {units.size(size)}" for name, size in self._ranked()]
        return f"Its memory holds: {'; '.join(parts)}."

    @property
    def remedy(self) -> str:
        """For the largest holder."""
        return f"{_HOLDERS[self._ranked()[0][0]][1]}, or raise maxmemory."

    def _ranked(self) -> list[tuple[str, int]]:
        sizes = sorted(((name, getattr(self, name)) for name in _HOLDERS), key=lambda one: -one[1])
        return sizes[:1] + [one for one in sizes[1:] if one[1] >= _LEAST_NAMED_BYTES]
