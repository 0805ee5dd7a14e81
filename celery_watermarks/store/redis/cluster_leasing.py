"""Leases on a Cluster, where one master's absence must not stop the queues of the others.

Each master gets a round trip of its own. A queue whose master is away looks empty for a moment,
and its acks and renewals wait in a backlog.
"""

from __future__ import annotations

import atexit
import logging
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from weakref import WeakKeyDictionary

from celery_watermarks.errors import WatermarksError
from celery_watermarks.store.catalog import Catalog
from celery_watermarks.store.leasing import (
    Claim,
    ClaimRequest,
    Lease,
    Leasing,
    Settlement,
    Stage,
    StartedClaim,
)
from celery_watermarks.store.redis.absences import RETRY_SECONDS, MasterAway, without_waiting
from celery_watermarks.store.session import Session

logger = logging.getLogger("celery_watermarks")

_insists: ContextVar[bool] = ContextVar("insists", default=False)


@contextmanager
def insisting() -> Iterator[None]:
    """For a claim whose caller would take an empty answer for an empty queue. It waits or fails."""
    token = _insists.set(True)
    try:
        yield
    finally:
        _insists.reset(token)


@dataclass
class _Backlog:
    """It takes no lock: everything in it is safe to send twice."""

    away: dict[str, MasterAway] = field(default_factory=dict)
    """The queues that are set aside."""
    settlements: dict[Lease, Settlement] = field(default_factory=dict)
    renewals: set[Lease] = field(default_factory=set)
    sweep_from: dict[str, float] = field(default_factory=dict)
    """Other holders were cut off too, and get a whole lease in which to renew."""


# By a Cluster's `Absences`, which the stores of a process's threads share.
_backlogs: WeakKeyDictionary[object, _Backlog] = WeakKeyDictionary()


class ClusterLeasing(Leasing):
    def __init__(
        self, session: Session, catalog: Catalog, lease_seconds: float, delivery_limit: int
    ) -> None:
        super().__init__(session, catalog, lease_seconds, delivery_limit)
        self._backlog = _backlogs.setdefault(session.server.endpoint.absences, _Backlog())

    def claim(
        self,
        requests: Sequence[ClaimRequest],
        settlements: Iterable[Settlement] = (),
        *,
        sweep: bool = True,
    ) -> list[Claim]:
        settlements = [*list(self._backlog.settlements.values()), *settlements]
        queues = [
            *(request.queue for request in requests),
            *(one.lease.queue for one in settlements),
        ]
        claims = []
        for together in self._by_master(queues):
            asked = [request for request in requests if request.queue in together]
            ended = [one for one in settlements if one.lease.queue in together]
            may_sweep = sweep and self._may_sweep(together)
            if asked and _insists.get():
                claims += super().claim(asked, ended, sweep=may_sweep)
                continue
            try:
                with self._serving(together):
                    if asked:
                        claims += super().claim(asked, ended, sweep=may_sweep)
                    else:
                        super().settle(ended)
            except MasterAway:
                self._postpone(ended)
                claims += [Claim(request.queue, "", None, RETRY_SECONDS) for request in asked]
            else:
                for one in ended:
                    self._backlog.settlements.pop(one.lease, None)
        return claims

    def start_claim(
        self, request: ClaimRequest, settlements: list[Settlement], *, sweep: bool
    ) -> StartedClaim | None:
        if request.queue in self._backlog.away:
            return None
        return super().start_claim(
            request, settlements, sweep=sweep and self._may_sweep([request.queue])
        )

    def finish_claim(self, started: StartedClaim) -> Claim | None:
        with without_waiting():
            return super().finish_claim(started)

    def settle(self, settlements: Iterable[Settlement]) -> None:
        self.claim([], settlements)

    def record(self, lease: Lease, stage: Stage, settlements: Iterable[Settlement] = ()) -> bool:
        settlements = list(settlements)
        if others := [one for one in settlements if one.lease.queue != lease.queue]:
            self.settle(others)
        own = [one for one in settlements if one.lease.queue == lease.queue]
        with self._serving([lease.queue]):
            return super().record(lease, stage, own)

    def renew(self, leases: Iterable[Lease]) -> list[Lease]:
        leases, lost, missed = list(leases), [], set()
        for together in self._by_master([lease.queue for lease in leases]):
            some = [lease for lease in leases if lease.queue in together]
            try:
                with self._serving(together):
                    lost += super().renew(some)
            except MasterAway:
                missed.update(some)
        self._backlog.renewals = missed
        return lost

    def catch_up(self) -> float:
        backlog = self._backlog
        if backlog.settlements:
            self.settle([])
        if backlog.renewals:
            # The next regular renewal reports any that are lost.
            self.renew(backlog.renewals)
        return monotonic() + RETRY_SECONDS if backlog.settlements or backlog.renewals else math.inf

    def _by_master(self, queues: Iterable[str]) -> Iterable[set[str]]:
        """A queue that is set aside goes alone, since it may be the only one that fails."""
        groups: dict[Hashable, set[str]] = {}
        for queue in dict.fromkeys(queues):
            master = self._session.server.master_of(self._session.keys.part(queue, "meta"))
            groups.setdefault(queue if queue in self._backlog.away else master, set()).add(queue)
        return groups.values()

    def _may_sweep(self, queues: Iterable[str]) -> bool:
        sweep_from, now = self._backlog.sweep_from, monotonic()
        return not sweep_from or all(now >= sweep_from.get(queue, 0) for queue in queues)

    @contextmanager
    def _serving(self, queues: Iterable[str]) -> Iterator[None]:
        away, sweep_from = self._backlog.away, self._backlog.sweep_from
        try:
            with without_waiting():
                yield
        except MasterAway as outage:
            for queue in sorted(set(queues).difference(away)):
                logger.warning("Queue %r is set aside until its master is back. %s", queue, outage)
                away[queue], sweep_from[queue] = outage, math.inf
            raise
        for queue in queues if away else ():
            if away.pop(queue, None):
                logger.info("Queue %r is served again.", queue)
                sweep_from[queue] = monotonic() + self._lease_ms / 1000

    def _postpone(self, settlements: list[Settlement]) -> None:
        if settlements and not self._backlog.settlements:
            atexit.unregister(self._settle_at_exit)
            atexit.register(self._settle_at_exit)
        self._backlog.settlements.update((one.lease, one) for one in settlements)

    def _settle_at_exit(self) -> None:
        """This waits for a failover, since a task whose ack is lost runs again."""
        with suppress(WatermarksError):
            super().settle(list(self._backlog.settlements.values()))
