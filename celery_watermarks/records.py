"""Messages and their parts, as they pass between the layers."""

from __future__ import annotations

import socket
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, NamedTuple, TypedDict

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
