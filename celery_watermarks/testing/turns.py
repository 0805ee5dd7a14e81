"""Chooses the task that the fake broker runs next, as one worker with one slot would get them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from celery_watermarks.limits import Limits
from celery_watermarks.records import Outgoing


def tenant_of(message: Outgoing) -> str:
    return message.flow.tenant if message.flow else ""


def _line_of(message: Outgoing) -> tuple[str, str, str] | None:
    flow = message.flow
    return (message.queue, flow.tenant, flow.ordering_key) if flow and flow.ordering_key else None


class Turns:
    def __init__(self, limits_of: Callable[[str], Limits]) -> None:
        self._limits_of = limits_of
        self._heads: dict[tuple[str, str, str], str] = {}
        """The id of the task that ran last in each ordering key's line."""
        self._served: dict[tuple[str, str], float] = {}
        """The turns that each waiting tenant of each queue has had, over its weight."""

    def next_of(self, waiting: Sequence[Outgoing]) -> Outgoing:
        """`waiting` is in the order accepted. This takes no turn."""
        self._track(waiting)
        free = self._unblocked(waiting)
        first = min(free, key=lambda one: (one.due_ms, one.lane))
        rank = (first.queue, first.due_ms, first.lane)
        rivals = [one for one in free if (one.queue, one.due_ms, one.lane) == rank]
        return min(rivals, key=lambda one: self._served[one.queue, tenant_of(one)])

    def take(self, message: Outgoing) -> None:
        tenant, weights = tenant_of(message), self._limits_of(message.queue).tenant_weights
        self._served[message.queue, tenant] += 1 / (weights or {}).get(tenant, 1)
        if line := _line_of(message):
            self._heads[line] = message.task_id

    def _track(self, waiting: Sequence[Outgoing]) -> None:
        """A newcomer starts level with the tenant that has had the fewest turns."""
        present = {(one.queue, tenant_of(one)) for one in waiting}
        known = {who: turns for who, turns in self._served.items() if who in present}
        for who in present - known.keys():
            others = [turns for (queue, _), turns in known.items() if queue == who[0]]
            known[who] = min(others, default=0)
        self._served = known

    def _unblocked(self, waiting: Sequence[Outgoing]) -> list[Outgoing]:
        """A retry has the id of its line's head. A task with an ETA joins its line when due."""
        firsts: dict[tuple[str, str, str], Outgoing] = {}
        for one in sorted(waiting, key=lambda one: one.due_ms):
            line = _line_of(one)
            if line and (line not in firsts or self._heads.get(line) == one.task_id):
                firsts[line] = one
        return [one for one in waiting if not (line := _line_of(one)) or firsts[line] is one]
