"""Judges a send against a queue's limits, where Redis cannot.

Redis's own judgement is `store/lua/include/admission.lua`. This one serves the fake broker, marks
on another broker, and those who must know beforehand. A test holds both to one table of cases.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from celery_watermarks.limits import Limits
from celery_watermarks.records import Admission


class Load(NamedTuple):
    """What a queue holds, a send adds, or there is room for."""

    messages: int
    bytes: int


UNLIMITED = Load(sys.maxsize, sys.maxsize)
SHARE_OF_ROOM = 4
"""A tenant may hold this many times the room that is left. So a lone one fills 80%."""

_Spared = Literal["exempt", "overdrawn", "all"]
"""What a tenant may hold beyond its share, and have it count against itself alone."""


class Passed(NamedTuple):
    """The limit that a send would pass."""

    reason: str
    limit: int
    can_fit: bool
    """Whether an empty queue would take the send."""


class Holding(NamedTuple):
    """What one tenant has in a queue."""

    total: Load = Load(0, 0)
    exempt: Load = Load(0, 0)
    """How much of it was admitted whatever the marks."""
    overdrawn: Load = Load(0, 0)
    """How much of it was admitted by the ceiling: a group's, or a task's own sends."""


def passed_limit(
    limits: Limits,
    admission: Admission,
    held: Load,
    send: Load,
    tenant: str = "",
    holdings: Mapping[str, Holding] | None = None,
) -> Passed | None:
    """`held` is all that the queue holds, and `holdings` its tenants' parts of that.

    `enforce` is for the caller to heed. It knows nothing of waits or of blocked work.
    """
    if admission.exempt:
        return None
    judge = _Judge(limits, held, send, tenant, holdings or {}, admission is Admission.ORDINARY)
    if admission is Admission.ORDINARY:
        return judge.hard() or judge.ceiling()
    ceiling = judge.ceiling()
    if admission is Admission.BODY or (ceiling and not ceiling.can_fit):
        return ceiling
    is_paced = admission is Admission.PACED and held.messages
    # A group may overdraw the hard mark if its first member fits under it.
    return (judge.pace() if is_paced else None) or judge.hard() or ceiling


class _Judge:
    """One send, against each limit."""

    def __init__(
        self,
        limits: Limits,
        held: Load,
        send: Load,
        tenant: str,
        holdings: Mapping[str, Holding],
        is_whole: bool,
    ) -> None:
        self._limits, self._held, self._send = limits, held, send
        self._holdings = holdings.values()
        self._own = holdings.get(tenant, Holding()).total if tenant else None
        one = Load(min(send.messages, 1), send.bytes // max(send.messages, 1))
        self._first = send if is_whole else one

    def hard(self) -> Passed | None:
        limits, first = self._limits, self._first
        passed = self._passes("hard", limits.hard, limits.hard_bytes, first, "overdrawn")
        return passed or self._passes_cap(limits.tenant_hard, first)

    def ceiling(self) -> Passed | None:
        limits, send, cap = self._limits, self._send, self._limits.tenant_hard
        passed = self._passes("ceiling", limits.ceiling, limits.ceiling_bytes, send, "exempt")
        return passed or self._passes_cap(cap and 2 * cap, send)

    def pace(self) -> Passed | None:
        limits, own, adding = self._limits, self._own, self._send
        pace, cap = _pace(limits), limits.tenant_hard
        most, most_bytes = pace and pace - 1, limits.hard_bytes and limits.hard_bytes // 2
        deepest = max((holding.total.messages for holding in self._holdings), default=0)
        # A heavy tenant leaves a fifth of the room at most, which a whole batch might never fit.
        if own and own.messages + adding.messages < deepest:
            adding, most = self._first, most if most is None else max(most, SHARE_OF_ROOM + 1)
        passed = self._passes("hard", most, most_bytes, adding, "all" if own else "overdrawn")
        if own and own.messages and not passed:
            passed = self._passes_cap(cap and (cap + 1) // 2, self._send)
        if passed and passed.reason != "tenant":
            is_counted = passed.reason == "hard"
            reason, limit = ("soft", pace) if is_counted else ("hard_bytes", limits.hard_bytes)
            return Passed(reason, limit or 0, True)
        return passed and passed._replace(can_fit=True)

    def _passes(
        self, mark: str, most: int | None, most_bytes: int | None, adding: Load, spared: _Spared
    ) -> Passed | None:
        for unit, (name, limit) in enumerate([(mark, most), (f"{mark}_bytes", most_bytes)]):
            if limit is None or not (more := adding[unit]):
                continue
            counted = _counted(limit, self._held[unit], self._holdings, unit, spared)
            if counted + more > limit:
                return Passed(name, limit, more <= limit or limit == 0)
            room = limit - max(more - self._first[unit], 0)
            if self._own and self._own[unit] + more > SHARE_OF_ROOM * (room - counted):
                can_fit = more <= SHARE_OF_ROOM * room
                return Passed("tenant", self._own[unit] if can_fit else limit, can_fit)
        return None

    def _passes_cap(self, cap: int | None, adding: Load) -> Passed | None:
        more = adding.messages
        if self._own and cap is not None and more and self._own.messages + more > cap:
            return Passed("tenant", cap, more <= cap or cap == 0)
        return None


def _counted(
    limit: int, held: int, holdings: Collection[Holding], unit: int, spared: _Spared
) -> int:
    """What is held, less what tenants hold beyond their share through an exemption."""

    def credit(one: Holding) -> int:
        overdrawn = one.overdrawn[unit] * (spared == "overdrawn")
        return one.total[unit] if spared == "all" else one.exempt[unit] + overdrawn

    def counted_at(share: int) -> int:
        return held - sum(min(credit(one), max(one.total[unit] - share, 0)) for one in holdings)

    # The share follows from the room that is left, which follows from the share.
    low, high = 1, limit if holdings else 0
    while low < high:
        share = (low + high + 1) // 2
        fits = share <= SHARE_OF_ROOM * (limit - counted_at(share))
        low, high = (share, high) if fits else (low, share - 1)
    return counted_at(low)


def room_for_paced(limits: Limits, held: Load) -> Load:
    """Paced work stays below the soft mark, or half the hard marks, so it opens no episode.

    An empty queue takes a message however low its pace is, unless it takes none at all.
    """
    pace, least = _pace(limits), int(held.messages == 0 and limits.hard != 0)
    return Load(
        UNLIMITED.messages if pace is None else max(pace - 1 - held.messages, least),
        UNLIMITED.bytes if limits.hard_bytes is None else limits.hard_bytes // 2 - held.bytes,
    )


def _pace(limits: Limits) -> int | None:
    return limits.soft or (None if limits.hard is None else (limits.hard + 1) // 2)
