"""The values that pass between the layers."""

from __future__ import annotations

import socket
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, NamedTuple, TypedDict

from celery_watermarks import units

State = Literal["ok", "soft", "saturated"]

CONTROL_LANE = 0
FIRST_LANE, LAST_LANE = 1, 10
STEPS_PER_LANE = 128
"""Celery's priorities are the whole lanes. Finer ones lie between them, in these steps."""

REASONS = (
    "failed",
    "delivery_limit",
    "interrupted",
    "rejected",
    "expired",
    "maxlen",
    "unregistered",
    "undecodable",
)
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
_LONGEST_DETAIL = 2_000
_LONGEST_TRACEBACK = 16_000


class Admission(str, Enum):
    """Which rule judges a send."""

    ORDINARY = "ordinary"
    BODY = "body"
    GROUP = "group"
    PACED = "paced"
    CONTINUATION = "continuation"
    CONTROL = "control"
    OUTBOX = "outbox"

    def __init__(self, value: str) -> None:
        self.exempt = value in ("continuation", "control", "outbox")
        """It is admitted whatever the marks."""


class Extras(TypedDict, total=False):
    """What few outbox rows need, beside their message. It is JSON."""

    declare: list[dict[str, Any]]
    """If present, the message's exchange routes it, once these are declared."""
    chord_sizes: dict[str, int]
    groups: dict[str, Any]
    """With `chord_sizes`, what the result backend must know before the task ends."""
    sent_event: dict[str, Any]


class Allowance(NamedTuple):
    """A throttle's numbers. `None` is no limit."""

    rate: float | None = None
    """Starts a second."""
    concurrency: int | None = None
    burst: int = 1


class ThrottleUse(NamedTuple):
    """One message's part in a throttle."""

    name: str
    key: str
    """What the throttle's `by` gave for the message. Empty if it has no `by`."""
    allowance: Allowance
    """The sender's numbers, which hold until a worker has declared its own."""


class Flow(NamedTuple):
    """What flow control knows of a message. An empty string is no tenant, or no key."""

    tenant: str = ""
    ordering_key: str = ""
    unique_key: str = ""
    debounce_ms: int = 0
    throttles: tuple[ThrottleUse, ...] = ()

    @property
    def needs_order(self) -> bool:
        """It must reach Redis after the earlier ones of its key. The last of repeats wins."""
        return bool(self.ordering_key or self.unique_key)


@dataclass(slots=True)
class Outgoing:
    """A message that has been built, on its way to one queue: now, in a batch or as a row."""

    queue: str
    id: str
    """The publish's id, not the task's. A queue stores it once, however often it comes."""
    task_id: str
    envelope: bytes
    """The message itself, as `transport/codec.py` encodes it."""
    admission: Admission = Admission.ORDINARY
    lane: float = FIRST_LANE
    """`CONTROL_LANE`, or one more than Celery's priority. Lower lanes are claimed first."""
    due_ms: int = 0
    idempotency_key: str = ""
    transient_seconds: float = 0
    """Not zero for Celery's own replies: how long their queue outlives its last use."""
    expires_ms: int = 0
    beat_entry: str = ""
    """The digest of the entry of beat's schedule whose run this is."""
    task: str = ""
    extras: Extras | None = None
    resent: bool = False
    """It is an outbox row that has been delivered before."""
    flow: Flow | None = None
    """None for a plain message. With a unique key or a throttle, `task` must be set too."""


@dataclass(frozen=True)
class Producer:
    """Under which name a process's sends are counted, and how its rate is smoothed."""

    node: str = field(default_factory=socket.gethostname)
    tau_seconds: float = 60.0


class Claimed(NamedTuple):
    id: bytes
    task_id: str
    envelope: bytes
    ready_at: float = 0
    """When it was sent or fell due, as a Unix time by this process's clock."""
    redelivered: bool = False
    revoked: bool = False
    suspect: bool = False
    """It has been lost with a holder before, so its start must be recorded."""
    charged: bool = False
    """It counts as started until its holder says that it has read it."""
    grace_is_over: bool = False
    """It has waited `unregistered_grace` for a worker that knows its task."""
    has_keys: bool = False
    """The queue has held it to a throttle or an ordering key. Its headers alone do not say so,
    since an older release stores any message as a plain one."""


@dataclass(frozen=True)
class QueueEvent:
    """Something that a script did, which the process that ran it must announce."""

    kind: Literal["opened", "closed", "buried", "trimmed", "piled_up", "lost"]
    queue: str
    amount: int
    """The depth for an episode; otherwise how many messages."""
    mark: int
    detail: str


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


class Death(NamedTuple):
    """Why a consumer buries a message."""

    reason: str
    detail: str = ""
    exception: str = ""
    """The name of its class."""
    traceback: str = ""
    worker: str = ""

    def shortened(self) -> Death:
        """A traceback keeps its end, where the cause is."""
        traceback = self.traceback[-_LONGEST_TRACEBACK:]
        return self._replace(detail=self.detail[:_LONGEST_DETAIL], traceback=traceback)


@dataclass(frozen=True)
class Letter:
    """A dead letter, wherever it is kept. Its queue and its id identify it."""

    id: str
    queue: str
    reason: str
    detail: str
    buried_at: float
    starts: int
    task_id: str
    envelope: bytes
    exception: str = ""
    traceback: str = ""
    worker: str = ""
    enqueued_at: float | None = None


@dataclass(frozen=True)
class Scheduled:
    id: str
    queue: str
    due_at: float
    task_id: str
    envelope: bytes
