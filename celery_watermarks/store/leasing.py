"""Claims messages, and renews and ends their leases."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from time import monotonic, time
from typing import Any, Literal, NamedTuple

from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.records import LAST_LANE, STEPS_PER_LANE, Claimed, Death, Outgoing
from celery_watermarks.store import flows, revocations
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.facts.holders import new_token
from celery_watermarks.store.letters import death_arguments
from celery_watermarks.store.redis.node import Pending
from celery_watermarks.store.redis.server import Call, evaluate
from celery_watermarks.store.scripts import script
from celery_watermarks.store.session import Session, join_message, split_message

# Lua's `unpack` fails near 8,000 values, and a script must not hold Redis up.
MOST_PER_SCRIPT = 250
_MOST_BURIED = 50
EVEN_BLOCKED = -1
"""As a claim's `idle`: it takes blocked messages too, in order to move them to another broker."""

Progress = Literal["unseen", "seen", "started"]
Stage = Literal["waiting", "started", "early"]
"""See `lua/start.lua`."""


class Lease(NamedTuple):
    """Proof of one claim on one message."""

    queue: str
    id: bytes
    token: str


class Settlement(NamedTuple):
    """The end of a lease: the script that records it, and what else it takes, by name."""

    lease: Lease
    script: Literal["acknowledge", "release", "park", "bury", "add_keys"]
    arguments: tuple[tuple[str, Any], ...] = ()


def acknowledgement(lease: Lease) -> Settlement:
    return Settlement(lease, "acknowledge")


def release(lease: Lease, progress: Progress) -> Settlement:
    return Settlement(lease, "release", (("progress", progress),))


def parking(lease: Lease, task_name: str, grace_seconds: float) -> Settlement:
    grace_ms = math.ceil(grace_seconds * 1000)
    return Settlement(lease, "park", (("digest", digest_of(task_name)), ("grace_ms", grace_ms)))


def keying(lease: Lease, keyed: Outgoing) -> Settlement:
    """Gives a message back as `keyed`: with new headers, and the flow that they describe."""
    stored = join_message(keyed.task_id, keyed.envelope)
    tenant, keys = flows.tenant_of(keyed), flows.keys_of(keyed.flow, keyed.task)
    return Settlement(lease, "add_keys", (("stored", stored), ("tenant", tenant), ("keys", keys)))


def burial(lease: Lease, death: Death, *, untold: bool = False) -> Settlement:
    return Settlement(lease, "bury", (*death_arguments(death).items(), ("untold", untold)))


def digest_of(task_name: str) -> bytes:
    """How `lua/include/parking.lua` knows a name."""
    return hashlib.sha256(task_name.encode(errors="replace")).hexdigest()[:12].encode()


class ClaimRequest(NamedTuple):
    queue: str
    amount: int
    transient_seconds: float = 0
    last_lane: float = LAST_LANE
    parked: bytes = b""
    """The digests of the parked tasks that the consumer knows, end to end."""
    idle: int = MOST_PER_SCRIPT
    """How many of the messages would start at once. Only those may be throttled ones."""


@dataclass
class Claim:
    """One queue's answer."""

    queue: str
    token: str
    following: float | None
    """The lane of the next message that is ready."""
    due_in: float | None = None
    """Seconds until the queue should be asked again, even if nothing wakes the consumer."""
    has_untold: bool = False
    messages: list[Claimed] = field(default_factory=list)
    leases: list[Lease] = field(default_factory=list)
    """One for each message."""
    parked: Sequence[bytes] = ()
    """The digests of the tasks that other workers did not know."""
    needs_idle: bool = False
    """The next message is throttled, and only a consumer that can start it at once may have it."""


class StartedClaim(NamedTuple):
    queue: str
    token: str
    amount: int
    acks: list[Settlement]
    pending: Pending


def _flags(letters: bytes) -> list[bool]:
    """In the order of `Claimed`'s fields."""
    return [letter in letters for letter in b"drscgk"]


def _ids(acks: Sequence[Settlement]) -> list[bytes]:
    return [ack.lease.id for ack in acks]


class Leasing:
    def __init__(
        self, session: Session, catalog: Catalog, lease_seconds: float, delivery_limit: int
    ) -> None:
        self._session = session
        self._catalog = catalog
        self._lease_ms = int(lease_seconds * 1000)
        self._delivery_limit = delivery_limit
        self._revocations_away_until = 0.0

    def claim(
        self,
        requests: Sequence[ClaimRequest],
        settlements: Iterable[Settlement] = (),
        *,
        sweep: bool = True,
    ) -> list[Claim]:
        """Record the settlements and claim from each queue, all in one round trip."""
        grouped = self._group(settlements)
        riding = {}
        for request in requests:
            if len(grouped.get((request.queue, "acknowledge"), ())) <= MOST_PER_SCRIPT:
                riding[request.queue] = grouped.pop((request.queue, "acknowledge"), [])
        calls = self._settling(grouped)
        claims = []
        while requests:
            token, first = new_token(), len(calls)
            for request in requests:
                acks = riding.get(request.queue, [])
                calls.append((request.queue, self._claiming(request, token, acks, sweep)))
            stale = []
            for request, reply in zip(requests, self._session.run_all(calls)[first:], strict=True):
                if reply[0] == b"stale":
                    self._catalog.register(request.queue)
                    stale.append(request)
                else:
                    claims.append(self._read_claim(request.queue, token, reply))
            requests, calls = stale, []
        return claims

    def start_claim(
        self, request: ClaimRequest, settlements: list[Settlement], *, sweep: bool
    ) -> StartedClaim | None:
        """Sends a claim without waiting for it. None if it is a case for `claim`."""
        rides = all(
            s.script == "acknowledge" and s.lease.queue == request.queue for s in settlements
        )
        if not rides or len(settlements) > MOST_PER_SCRIPT:
            return None
        token = new_token()
        pending = self._session.server.start(self._claiming(request, token, settlements, sweep))
        if not pending:
            return None
        return StartedClaim(request.queue, token, request.amount, settlements, pending)

    def finish_claim(self, started: StartedClaim) -> Claim | None:
        """None if it failed. Its acks must then be sent again."""
        reply = self._session.server.finish(started.pending)
        if not reply or reply[0] == b"stale":
            return None
        self._session.announce(reply[1], [started.queue])
        return self._read_claim(started.queue, started.token, reply)

    def settle(self, settlements: Iterable[Settlement]) -> None:
        self._session.run_all(self._settling(self._group(settlements)))

    def record(self, lease: Lease, stage: Stage, settlements: Iterable[Settlement] = ()) -> bool:
        """Record the settlements first, in the same round trip. False if it is no longer held."""
        grouped = self._group(settlements)
        rides = len(grouped.get((lease.queue, "acknowledge"), ())) <= MOST_PER_SCRIPT
        acks = grouped.pop((lease.queue, "acknowledge"), []) if rides else []
        call = self._session.call(
            "start", lease.queue, id=lease.id, token=lease.token, stage=stage, acks=_ids(acks)
        )
        return bool(self._session.run_all([*self._settling(grouped), (lease.queue, call)])[-1][2])

    def renew(self, leases: Iterable[Lease]) -> list[Lease]:
        """Returns those that are no longer held."""
        by_queue: dict[str, list[Lease]] = {}
        for lease in leases:
            by_queue.setdefault(lease.queue, []).append(lease)
        batches = [chunk for held in by_queue.values() for chunk in chunks(held, MOST_PER_SCRIPT)]
        calls = []
        for chunk in batches:
            rows = [{"id": lease.id, "token": lease.token} for lease in chunk]
            calls.append(
                self._session.call("renew", chunk[0].queue, lease_ms=self._lease_ms, leases=rows)
            )
        replies = self._session.server.run_all(calls)
        return [chunk[n - 1] for chunk, lost in zip(batches, replies, strict=True) for n in lost]

    def catch_up(self) -> float:
        """Sends what had to wait for a Cluster's master. Returns when to call it again."""
        return math.inf

    def _claiming(
        self, request: ClaimRequest, token: str, acks: list[Settlement], sweep: bool
    ) -> Call:
        session, claim = self._session, script("claim")
        keys: tuple[Any, ...] = session.keys.of_queue(request.queue, claim.parts)
        if not session.server.endpoint.is_sharded:
            keys += (session.keys.revoked,)
        return evaluate(
            claim,
            keys,
            epoch=self._catalog.epoch,
            transient_ms=int(request.transient_seconds * 1000),
            amount=request.amount,
            last_lane=request.last_lane,
            idle=request.idle,
            token=token,
            lease_ms=self._lease_ms,
            delivery_limit=self._delivery_limit,
            may_sweep=sweep,
            known_tasks=request.parked,
            acks=_ids(acks),
        )

    @staticmethod
    def _group(settlements: Iterable[Settlement]) -> dict[tuple[str, str], list[Settlement]]:
        grouped: dict[tuple[str, str], list[Settlement]] = {}
        for settlement in settlements:
            grouped.setdefault((settlement.lease.queue, settlement.script), []).append(settlement)
        return grouped

    def _settling(self, grouped: dict[tuple[str, str], list[Settlement]]) -> list[tuple[str, Call]]:
        calls = []
        for (queue, name), settlements in grouped.items():
            for chunk in chunks(
                settlements, _MOST_BURIED if name in ("bury", "add_keys") else MOST_PER_SCRIPT
            ):
                calls.append(
                    (queue, self._session.call(name, queue, **self._arguments(name, chunk)))
                )
        return calls

    def _arguments(self, name: str, settlements: Sequence[Settlement]) -> dict[str, Any]:
        if name == "acknowledge":
            return {"acks": _ids(settlements)}
        leases = [dict(more, id=lease.id, token=lease.token) for lease, _, more in settlements]
        if name == "release":
            return {"leases": leases, "delivery_limit": self._delivery_limit}
        return {"leases": leases}

    def _read_claim(self, queue: str, token: str, reply: list[Any]) -> Claim:
        _, _, rank, needs_idle, due_ms, untold, flat, parked = reply
        now = time()
        messages = [
            Claimed(id, *split_message(stored), now - ms / 1000, *(_flags(flags) if flags else ()))
            for id, stored, ms, flags in zip(*[iter(flat)] * 4, strict=True)
        ]
        if messages and self._session.server.endpoint.is_sharded:
            messages = self._with_revocations(messages)
        leases = [Lease(queue, id, token) for id in flat[::4]]
        lane = None if rank < 0 else rank / STEPS_PER_LANE
        due_in = None if due_ms < 0 else due_ms / 1000
        return Claim(
            queue, token, lane, due_in, bool(untold), messages, leases, parked, bool(needs_idle)
        )

    def _with_revocations(self, messages: list[Claimed]) -> list[Claimed]:
        """While the master that holds them is away, the broadcast of a revoke must do."""
        if monotonic() < self._revocations_away_until:
            return messages
        try:
            revoked = revocations.among(self._session, [one.task_id for one in messages])
        except StoreUnavailable:
            self._revocations_away_until = monotonic() + self._lease_ms / 1000
            return messages
        return [one._replace(revoked=True) if one.task_id in revoked else one for one in messages]
