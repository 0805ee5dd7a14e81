"""Stands in for the parts of the store that a producer uses. All above it is the real code."""

from __future__ import annotations

import math
import threading
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any, Literal

from celery_watermarks.admission import (
    SHARE_OF_ROOM,
    Holding,
    Load,
    passed_limit,
)
from celery_watermarks.errors import ConfigurationError, QueueSaturated
from celery_watermarks.facts import Portion, QueueStatus, State
from celery_watermarks.limits import Limits
from celery_watermarks.records import Outgoing
from celery_watermarks.store.exchanges import Binding, StoredExchange
from celery_watermarks.store.refusals import SOONEST_RETRY
from celery_watermarks.testing.turns import tenant_of

Mark = Literal["soft", "hard", "ceiling"]

_STATES: dict[Mark | None, State] = {None: "ok", "soft": "soft"}
_HARD_IF_UNSET = 1_000


def _ignore(*_: object) -> None:
    """There is no catalog to keep, and nobody hears a broadcast."""


def _merging_with(message: Outgoing, waiting: Iterable[Outgoing]) -> Outgoing | None:
    def identity(one: Outgoing) -> tuple[str, ...]:
        return one.queue, one.task, tenant_of(one), one.flow.unique_key if one.flow else ""

    if not (message.flow and message.flow.unique_key):
        return None
    return next((one for one in waiting if identity(one) == identity(message)), None)


class FakeStore:
    """A queue is as full as the test says, however much has been sent to it."""

    def __init__(self, limits_of: Callable[[str], Limits]) -> None:
        self.publishing = self.queues = self.exchanges = self.throttles = self
        self.catalog = SimpleNamespace(
            check_format=_ignore, register=_ignore, read=_ignore, queues=self._names
        )
        self.settings = SimpleNamespace(patterns={})
        self.shards = SimpleNamespace(
            is_sharded=False, are_whole=lambda: True, prepare_publish=lambda _: True
        )
        self.waiting_messages: list[Outgoing] = []
        self.accepted: list[Outgoing] = []
        self.filled: dict[str, Mark] = {}
        self.filled_shares: set[tuple[str, str]] = set()
        """Each is a queue, and a tenant that holds all that it may of it."""
        self.closed_throttles: list[tuple[str, str | None, float]] = []
        self._limits_of = limits_of
        self._lock = threading.Lock()
        self._keys: dict[str, Outgoing] = {}
        self._routes: dict[str, StoredExchange] = {}

    def __getattr__(self, name: str) -> Any:
        raise ConfigurationError(
            f"FakeBroker only takes tasks, and this needs more of a broker ({name}). Test workers, "
            "mailboxes and dead letters against a real Redis."
        )

    def publish(
        self, messages: Sequence[Outgoing], *, admitted: bool = False, **_: bool
    ) -> list[str]:
        with self._lock:
            firsts, keys = [], ChainMap[str, Outgoing]({}, self._keys)
            fresh: list[Outgoing] = []
            merges = []
            for message in messages:
                first = keys.get(message.idempotency_key)
                # One publish may be bound for several queues, and is no duplicate of itself.
                if first and first.id != message.id:
                    firsts.append(first.task_id)
                elif first := _merging_with(message, chain(self.waiting_messages, fresh)):
                    firsts.append(first.task_id)
                    merges.append((first, message.envelope))
                    if message.idempotency_key:
                        keys[message.idempotency_key] = first
                elif not message.transient_seconds:
                    fresh.append(message)
                    if message.idempotency_key:
                        keys[message.idempotency_key] = message
            for message in () if admitted else fresh:
                self._judge(message)
            for first, envelope in merges:
                first.envelope = envelope
            self._keys.update(keys.maps[0])
            self.accepted += fresh
            self.waiting_messages += fresh
            return firsts

    def _judge(self, message: Outgoing) -> None:
        queue, tenant, one = message.queue, tenant_of(message), Load(1, 0)
        if not (depth := self._depth(queue)):
            return
        marks, cap = self._marks(queue), self._limits_of(queue).tenant_hard
        limits = Limits(
            soft=marks["soft"], hard=marks["hard"], ceiling=marks["ceiling"], tenant_hard=cap
        )
        held, holdings = Load(depth, 0), self._holdings(queue)
        if passed := passed_limit(limits, message.admission, held, one, tenant, holdings):
            reason, limit, _ = passed
            raise QueueSaturated(queue, depth, limit, reason, SOONEST_RETRY, tenant=tenant or None)

    def _holdings(self, queue: str) -> dict[str, Holding]:
        """The filled tenants hold alike: the least at which each is refused."""
        tenants = [tenant for name, tenant in self.filled_shares if name == queue]
        hard, cap = self._marks(queue)["hard"], self._limits_of(queue).tenant_hard
        share = (SHARE_OF_ROOM * hard - 1) // (SHARE_OF_ROOM * len(tenants) + 1) + 1
        return dict.fromkeys(tenants, Holding(Load(min(share, cap or share), 0)))

    def _depth(self, queue: str) -> int:
        mark = self.filled.get(queue)
        of_tenants = (
            sum(one.total.messages for one in self._holdings(queue).values())
            if self.filled_shares
            else 0
        )
        return max(self._marks(queue)[mark] if mark else 0, of_tenants)

    def close(self, queue: str, name: str, key: str, seconds: float) -> None:
        self.closed_throttles.append((name, key or None, seconds))

    def _marks(self, queue: str) -> dict[Mark, int]:
        limits = self._limits_of(queue)
        hard = limits.hard or max(_HARD_IF_UNSET, 2 * (limits.soft or 0))
        soft = limits.soft or math.ceil(hard / 2)
        return {"soft": soft, "hard": hard, "ceiling": limits.ceiling or 2 * hard}

    def _names(self) -> list[str]:
        return sorted(
            {*self.filled, *dict(self.filled_shares), *(message.queue for message in self.accepted)}
        )

    def describe(self, queues: Sequence[str], _: object = None) -> list[QueueStatus]:
        return [self._status(queue) for queue in queues]

    def survey(self, queues: Sequence[str], _: object) -> Iterator[tuple[QueueStatus, None]]:
        return ((status, None) for status in self.describe(queues))

    def with_details(self, statuses: list[QueueStatus]) -> list[QueueStatus]:
        return statuses

    def _status(self, queue: str) -> QueueStatus:
        mark, marks = self.filled.get(queue), self._marks(queue)
        depth, holdings = self._depth(queue), self._holdings(queue)
        mark = mark or ("soft" if depth >= marks["soft"] else None)
        return QueueStatus(
            name=queue,
            state=_STATES.get(mark, "saturated"),
            depth=depth,
            ready=depth,
            leased=0,
            scheduled=0,
            bytes=0,
            dead=0,
            oldest_age=0,
            soft=marks["soft"] if mark else None,
            hard=marks["hard"] if mark else None,
            hard_bytes=None,
            ceiling=marks["ceiling"] if mark else None,
            overflow="reject-publish",
            enforce=True,
            drain_rate=0,
            counters={},
            tenant_hard=self._limits_of(queue).tenant_hard,
            tenants=tuple(Portion(name, one.total.messages) for name, one in holdings.items()),
        )

    def waiting(self, queue: str) -> int:
        return self._status(queue).depth

    def bind(self, exchange: str, type: str, binding: Binding | None) -> None:
        route = self._routes.setdefault(exchange, StoredExchange(type, False, []))
        route.bindings.extend([binding] if binding else [])

    def route(self, exchange: str, type: str = "", *_: object) -> StoredExchange:
        return self._routes.get(exchange, StoredExchange(type, False, []))

    broadcast = revoke = judge = pipeline_for = _ignore
