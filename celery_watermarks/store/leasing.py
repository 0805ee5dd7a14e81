"""Claims messages, and renews and ends their leases."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from celery_watermarks.records import Claimed, Death
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.node import Pending
from celery_watermarks.store.server import Call
from celery_watermarks.store.session import Session, split_message

# Lua's `unpack` fails near 8,000 values, and a script must not hold Redis up.
MOST_PER_SCRIPT = 500
_MOST_BURIED = 50

Progress = Literal["unseen", "seen", "started"]


class Hold(NamedTuple):
    """Proof of one claim on one message."""

    queue: str
    id: bytes
    token: str


class Settlement(NamedTuple):
    """The end of a lease: the script that records it, and that script's further arguments."""

    hold: Hold
    script: Literal["acknowledge", "release", "bury"]
    arguments: tuple[Any, ...] = ()


def acknowledgement(hold: Hold) -> Settlement:
    return Settlement(hold, "acknowledge")


def release(hold: Hold, progress: Progress) -> Settlement:
    return Settlement(hold, "release", (progress,))


def burial(hold: Hold, death: Death, *, untold: bool = False) -> Settlement:
    texts = (text.encode(errors="replace") for text in death.shortened())
    return Settlement(hold, "bury", (*texts, int(untold)))


class Want(NamedTuple):
    queue: str
    amount: int
    transient_seconds: float = 0


@dataclass
class Claim:
    """One queue's answer."""

    queue: str
    token: str
    following: str = "ordinary"
    """What is still ready: `control`, `ordinary` or `none`."""
    due_in: float | None = None
    """Seconds until the queue should be asked again, even if nothing wakes the consumer."""
    has_untold: bool = False
    messages: list[Claimed] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    """One for each message."""


class StartedClaim(NamedTuple):
    queue: str
    token: str
    acks: list[Settlement]
    pending: Pending


def _new_token() -> str:
    return os.urandom(6).hex()


def _chunks(items: list[Any], size: int = MOST_PER_SCRIPT) -> Iterator[list[Any]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def _words(settlements: Iterable[Settlement]) -> list[Any]:
    return [word for hold, _, more in settlements for word in (hold.id, hold.token, *more)]


class Leasing:
    def __init__(
        self, session: Session, catalog: Catalog, lease_seconds: float, delivery_limit: int
    ) -> None:
        self._session = session
        self._catalog = catalog
        self._lease_ms = int(lease_seconds * 1000)
        self._delivery_limit = delivery_limit

    def claim(
        self, wants: Sequence[Want], settlements: Iterable[Settlement] = (), *, sweep: bool = True
    ) -> list[Claim]:
        """Record the settlements and claim from each queue, all in one round trip."""
        grouped = self._group(settlements)
        riding = {}
        for want in wants:
            if len(grouped.get((want.queue, "acknowledge"), ())) <= MOST_PER_SCRIPT:
                riding[want.queue] = grouped.pop((want.queue, "acknowledge"), [])
        calls = self._settling(grouped)
        claims = []
        while wants:
            token, first = _new_token(), len(calls)
            for want in wants:
                acks = riding.get(want.queue, [])
                calls.append((want.queue, self._claiming(want, token, acks, sweep)))
            stale = []
            for want, reply in zip(wants, self._session.run_all(calls)[first:], strict=True):
                if reply[0] == b"stale":
                    self._catalog.register(want.queue)
                    stale.append(want)
                else:
                    claims.append(self._read_claim(want.queue, token, reply))
            wants, calls = stale, []
        return claims

    def start_claim(
        self, want: Want, settlements: list[Settlement], *, sweep: bool
    ) -> StartedClaim | None:
        """Sends a claim without waiting for it. None if it is a case for `claim`."""
        rides = all(s.script == "acknowledge" and s.hold.queue == want.queue for s in settlements)
        if not rides or len(settlements) > MOST_PER_SCRIPT:
            return None
        token = _new_token()
        pending = self._session.server.start(self._claiming(want, token, settlements, sweep))
        return StartedClaim(want.queue, token, settlements, pending) if pending else None

    def finish_claim(self, started: StartedClaim) -> Claim | None:
        """None if it failed. Its acks must then be sent again."""
        reply = self._session.server.finish(started.pending)
        if not reply or reply[0] == b"stale":
            return None
        self._session.announce(reply[1], [started.queue])
        return self._read_claim(started.queue, started.token, reply)

    def settle(self, settlements: Iterable[Settlement]) -> None:
        self._session.run_all(self._settling(self._group(settlements)))

    def start_alone(self, hold: Hold) -> bool:
        """Returns false if the message is no longer held."""
        call = self._session.call("start_alone", hold.queue, hold.id, hold.token)
        return bool(self._session.server.run(call))

    def renew(self, holds: Iterable[Hold]) -> list[Hold]:
        """Returns those that are no longer held."""
        by_queue: dict[str, list[Hold]] = {}
        for hold in holds:
            by_queue.setdefault(hold.queue, []).append(hold)
        chunks = [chunk for held in by_queue.values() for chunk in _chunks(held)]
        calls = []
        for chunk in chunks:
            words = [word for hold in chunk for word in (hold.id, hold.token)]
            calls.append(self._session.call("renew", chunk[0].queue, self._lease_ms, *words))
        replies = self._session.server.run_all(calls)
        return [chunk[n - 1] for chunk, lost in zip(chunks, replies, strict=True) for n in lost]

    def _claiming(self, want: Want, token: str, acks: list[Settlement], sweep: bool) -> Call:
        queue, amount, transient_seconds = want
        head = (self._catalog.epoch, int(transient_seconds * 1000), amount, token)
        terms = (self._lease_ms, self._delivery_limit, int(sweep))
        return self._session.call("claim", queue, *head, *terms, *_words(acks))

    @staticmethod
    def _group(settlements: Iterable[Settlement]) -> dict[tuple[str, str], list[Settlement]]:
        grouped: dict[tuple[str, str], list[Settlement]] = {}
        for settlement in settlements:
            grouped.setdefault((settlement.hold.queue, settlement.script), []).append(settlement)
        return grouped

    def _settling(self, grouped: dict[tuple[str, str], list[Settlement]]) -> list[tuple[str, Call]]:
        calls = []
        for (queue, name), settlements in grouped.items():
            head = (self._delivery_limit,) if name == "release" else ()
            for chunk in _chunks(settlements, _MOST_BURIED if name == "bury" else MOST_PER_SCRIPT):
                calls.append((queue, self._session.call(name, queue, *head, *_words(chunk))))
        return calls

    @staticmethod
    def _read_claim(queue: str, token: str, reply: list[Any]) -> Claim:
        _, _, following, due_ms, untold, flat = reply
        messages = [
            Claimed(id, *split_message(stored), b"d" in flags, b"a" in flags, b"r" in flags)
            for id, stored, flags in zip(flat[::3], flat[1::3], flat[2::3], strict=True)
        ]
        due_in = None if due_ms < 0 else due_ms / 1000
        holds = [Hold(queue, id, token) for id in flat[::3]]
        return Claim(queue, token, following.decode(), due_in, bool(untold), messages, holds)
