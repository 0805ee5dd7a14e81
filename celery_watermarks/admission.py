"""Judges a send against a queue's limits, where Redis cannot.

Redis's own judgement is `store/lua/include/admission.lua`. This one serves the fake broker, marks
on another broker, and those who must know beforehand. A test holds both to one table of cases.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import NamedTuple

from celery_watermarks.limits import Limits
from celery_watermarks.records import Admission


class Load(NamedTuple):
    """What a queue holds, a send adds, or there is room for."""

    messages: int
    bytes: int


UNLIMITED = Load(sys.maxsize, sys.maxsize)
SHARE_OF_ROOM = 4
"""A tenant may hold this many times the room that is left. So a lone one fills 80%."""


class Passed(NamedTuple):
    """The limit that a send would pass."""

    reason: str
    limit: int
    can_fit: bool
    """Whether an empty queue would take the send."""


def passed_limit(limits: Limits, admission: Admission, held: Load, send: Load) -> Passed | None:
    """`enforce` is for the caller to heed."""

    def passes(name: str, used: int, adding: int) -> Passed | None:
        limit = getattr(limits, name)
        if limit is None or not adding or used + adding <= limit:
            return None
        return Passed(name, limit, adding <= limit or limit == 0)

    def passes_mark(mark: str, load: Load) -> Passed | None:
        in_bytes = passes(f"{mark}_bytes", held.bytes, load.bytes)
        return passes(mark, held.messages, load.messages) or in_bytes

    if admission.exempt:
        return None
    if admission is Admission.ORDINARY:
        return passes_mark("hard", send)
    ceiling = passes_mark("ceiling", send)
    if admission is Admission.BODY or (ceiling and not ceiling.can_fit):
        return ceiling
    if admission is Admission.PACED and held.messages:
        room = room_for_paced(limits, held)
        if send.messages > room.messages:
            return Passed("soft", _pace(limits) or 0, True)
        if send.bytes > room.bytes:
            return Passed("hard_bytes", limits.hard_bytes or 0, True)
    # A group may overdraw the hard mark if its first member fits under it.
    first = Load(min(send.messages, 1), send.bytes // max(send.messages, 1))
    return passes_mark("hard", first) or ceiling


class Holding(NamedTuple):
    """What one tenant has in a queue."""

    total: Load = Load(0, 0)
    exempt: Load = Load(0, 0)
    """How much of it was admitted whatever the marks."""
    overdrawn: Load = Load(0, 0)
    """How much of it was admitted by the ceiling: a group's, or a task's own sends."""


def passed_among_tenants(
    limits: Limits,
    admission: Admission,
    held: Load,
    holdings: Mapping[str, Holding],
    sends: Mapping[str, Load],
) -> tuple[Passed, str] | None:
    """As `passed_limit`, for a queue or a send with tenants. It also gives the refused tenant.

    `held` is all that the queue holds. In `sends`, the tenant "" has what is sent without one.
    """
    if admission.exempt:
        return None
    send = Load(*map(sum, zip(*sends.values(), strict=True)))
    is_whole = admission is Admission.ORDINARY
    first = send if is_whole else Load(min(send.messages, 1), send.bytes // max(send.messages, 1))

    def passes(mark: str, unit: int, adding: Load, spared: str) -> tuple[Passed, str] | None:
        name = mark + "_bytes" * unit
        if (limit := getattr(limits, name)) is None or not adding[unit]:
            return None
        counted = _counted(limit, held[unit], holdings.values(), unit, spared)
        if counted + adding[unit] > limit:
            return Passed(name, limit, adding[unit] <= limit or limit == 0), next(iter(sends))
        for tenant, load in sends.items():
            own, more = holdings.get(tenant, Holding()).total[unit], min(load[unit], adding[unit])
            later = max(more - first[unit], 0)
            share = SHARE_OF_ROOM * (limit - counted - later)
            if tenant and more and own + more > share:
                can_fit = more <= SHARE_OF_ROOM * (limit - later)
                return Passed("tenant", own if can_fit else limit, can_fit), tenant
        return None

    def passes_mark(mark: str, adding: Load, spared: str) -> tuple[Passed, str] | None:
        return passes(mark, 0, adding, spared) or passes(mark, 1, adding, spared)

    def passes_cap(cap: int, most: int) -> tuple[Passed, str] | None:
        for tenant, load in sends.items():
            own, more = holdings.get(tenant, Holding()).total.messages, min(load.messages, most)
            if tenant and more and own + more > cap:
                return Passed("tenant", cap, more <= cap or cap == 0), tenant
        return None

    cap = limits.tenant_hard
    ceiling = passes_mark("ceiling", send, "exempt")
    ceiling = ceiling or (None if cap is None else passes_cap(2 * cap, send.messages))
    if admission is Admission.BODY or (ceiling and not (is_whole or ceiling[0].can_fit)):
        return ceiling
    hard = passes_mark("hard", first, "overdrawn")
    return hard or (None if cap is None else passes_cap(cap, first.messages)) or ceiling


def _counted(limit: int, held: int, holdings: Collection[Holding], unit: int, spared: str) -> int:
    """What is held, less what tenants hold beyond their share through an exemption."""

    def counted_at(share: int) -> int:
        return held - sum(
            min(
                one.exempt[unit] + one.overdrawn[unit] * (spared == "overdrawn"),
                max(one.total[unit] - share, 0),
            )
            for one in holdings
        )

    # The share follows from the room that is left, which follows from the share.
    low, high = 1, limit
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
