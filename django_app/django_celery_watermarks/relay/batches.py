"""Takes one batch of rows, delivers it, and records what became of each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q
from django.db.models.functions import Length
from django.utils import timezone

from celery_watermarks.admission import UNLIMITED, Load
from celery_watermarks.errors import QueueSaturated
from celery_watermarks.outbox import Failure, OutboxPublisher
from celery_watermarks.records import Outgoing
from celery_watermarks.transport.pacing import SlowStart
from django_celery_watermarks import conf
from django_celery_watermarks.models import OutboxMessage, OutboxQuerySet
from django_celery_watermarks.relay import failed_rows, locking
from django_celery_watermarks.relay.ordering import KeyOrder
from django_celery_watermarks.relay.paced_lines import PacedLines

_MOST_BYTES = 8_000_000
PAUSE_WHEN_AWAY = timedelta(seconds=1)
_NEEDED = (
    "task task_id queue publish_id envelope lane due_ms idempotency_key extras attempts resends "
    "tenant ordering_key"
).split()


@dataclass
class Progress:
    delivered: int = 0
    set_back: int = 0
    """Rows that have left the front of the line without being delivered."""
    more: bool = False
    """A batch was cut short, so more rows are likely to be due."""
    mid_round: bool = False
    """Some lines of paced rows have not had their turn yet."""
    waits_for_room: bool = False
    """Some rows can go as soon as there is room, or another relay has sent those ahead of them."""
    outage: Exception | None = None
    away: Exception | None = None
    """Why some queues cannot be reached, though others may be."""

    @property
    def moved(self) -> bool:
        return bool(self.delivered or self.set_back)


class _Taken(NamedTuple):
    """A batch of locked rows, oldest first."""

    rows: Sequence[OutboxMessage] = ()
    last_tenant: str = ""
    is_cut_short: bool = False


class Relay:
    """The relay of one database. It neither waits nor closes a database connection."""

    def __init__(self, alias: str, publisher: OutboxPublisher) -> None:
        self._alias = alias
        self._publisher = publisher
        self._rows = OutboxMessage.objects.using(alias)
        self._pass_began: datetime | None = None
        self._away: dict[str, tuple[datetime, Exception]] = {}
        """The queues whose rows are left out of batches: until when, and why."""
        self._last_tenant: str | None = None
        """At which the last batch was cut short. The next begins with the tenants after it."""
        self._paced_lines = PacedLines(self._rows)
        self._order = KeyOrder(self._rows)
        self._is_draining = False

    def drain(self) -> Progress:
        """Relay until nothing more can go now."""
        total, began, has_moved = Progress(), timezone.now(), False
        self._is_draining = True
        while True:
            progress = self._step(began)
            total.delivered += progress.delivered
            total.set_back += progress.set_back
            total.outage, total.away = progress.outage, progress.away
            has_moved |= progress.moved
            if progress.outage or not (has_moved or progress.mid_round):
                return total
            has_moved &= progress.mid_round

    def step(self) -> Progress:
        """One batch of the rows that are not paced, and one for each of some paced lines."""
        self._is_draining = False
        return self._step(self._pass_began or timezone.now())

    def _step(self, due_by: datetime) -> Progress:
        progress = Progress()
        due = Q(next_attempt_at=None) | Q(next_attempt_at__lte=due_by)
        self._away = {queue: held for queue, held in self._away.items() if held[0] > due_by}
        line = self._rows.line().filter(due).exclude(queue__in=list(self._away))
        if held_keys := self._order.held_keys(due_by):
            line, progress.waits_for_room = line.exclude(ordering_key__in=held_keys), True
        with locking.turn(self._alias) as has_turn:
            if has_turn:
                self._relay(self._take_in_turn(line, progress), progress)
        # Rows that were set back wait until those behind them have been tried. Otherwise enough
        # of them would fill every batch, each coming due again while the others are tried.
        self._pass_began = due_by if progress.set_back and progress.more else None
        for head, slow_start in () if progress.outage else self._paced_lines.next_heads():
            if head.paced_for in self._away:
                continue
            with locking.turn(self._alias) as has_turn:
                # Whoever holds a line's first row feeds from that line, which keeps its order.
                first = self._rows.filter(due, pk=head.pk, delivered_at=None)
                if has_turn and list(locking.locked(first).values_list("pk")):
                    self._feed(head, slow_start, progress)
            if progress.outage:
                break
        progress.mid_round = self._paced_lines.is_mid_round
        progress.away = next((error for _, error in self._away.values()), None)
        return progress

    def _take_in_turn(self, line: OutboxQuerySet, progress: Progress) -> _Taken:
        """Tenants take turns: one that fills a batch waits until the others have had theirs."""
        taken = _Taken()
        if self._last_tenant is not None:
            taken = self._take(line.filter(tenant__gt=self._last_tenant), UNLIMITED)
            progress.more = bool(taken.rows)
        if not taken.rows:
            taken = self._take(line, UNLIMITED)
        self._last_tenant = taken.last_tenant if taken.is_cut_short else None
        return taken

    def _feed(self, head: OutboxMessage, slow_start: SlowStart, progress: Progress) -> None:
        progress.waits_for_room = True
        room = self._publisher.offer(head.exact("queue"), slow_start.size, bool(head.tenant))
        if not isinstance(room, Failure):
            if room.messages:
                taken = self._take(self._rows.line(head.paced_for, head.tenant), room)
                if (delivered := self._relay(taken, progress, paced=True)) < len(taken.rows):
                    slow_start.note_refused()
                else:
                    slow_start.note_stored(delivered)
        elif room.kind == "away":
            self._leave_out(head.queue, room.error)
        else:
            progress.outage = room.error

    def _leave_out(self, queue: str, why: Exception) -> None:
        self._away[queue] = timezone.now() + PAUSE_WHEN_AWAY, why

    def _relay(self, taken: _Taken, progress: Progress, *, paced: bool = False) -> int:
        """Returns how many rows it delivered."""
        rows = taken.rows
        if waiting := self._order.waiting_in(rows, taken.last_tenant):
            progress.waits_for_room = True
            if not paced:
                progress.set_back += self._order.set_aside(rows, waiting, at_once=self._is_draining)
            rows = [row for row in rows if row.pk not in waiting]
        delivered, set_back = self._deliver(rows, progress, paced)
        if delivered:
            self._rows.filter(pk__in=[row.pk for row in delivered]).update(
                delivered_at=timezone.now(), next_attempt_at=None, last_error=""
            )
            self._order.note_delivered(delivered)
            progress.delivered += len(delivered)
        for unlucky, failure in set_back:
            progress.set_back += failed_rows.record(self._alias, unlucky, failure, paced=paced)
            if failure.kind == "away":
                self._leave_out(unlucky[0].queue, failure.error)
                progress.set_back += len(unlucky)
        progress.more |= taken.is_cut_short and (not paced or len(delivered) == len(taken.rows))
        return len(delivered)

    def _deliver(
        self, rows: Sequence[OutboxMessage], progress: Progress, paced: bool
    ) -> tuple[list[OutboxMessage], list[tuple[Sequence[OutboxMessage], Failure]]]:
        """Returns the rows that went, and those that failed. The rest are left as they are."""
        messages: list[Outgoing] = []
        unsettled: dict[int, OutboxMessage] = {}
        delivered: list[OutboxMessage] = []
        set_back: list[tuple[Sequence[OutboxMessage], Failure]] = []
        stopped_keys: set[str] = set()
        for row in rows:
            if row.ordering_key and row.ordering_key in stopped_keys:
                progress.more = True
                continue
            try:
                message = row.outgoing()
                if row.ordering_key and not message.flow:
                    raise ValueError("The row has an ordering key, which its envelope has lost.")
            except ValueError as error:
                set_back.append(([row], Failure("malformed", error)))
                stopped_keys.add(row.ordering_key)
            else:
                messages.append(message)
                unsettled[id(message)] = row
        for run, failure in self._publisher.deliver(messages, paced=paced):
            if failure and failure.kind == "outage":
                progress.outage = failure.error
                set_back.append((list(unsettled.values()), failure))
                break
            of_run = [unsettled.pop(id(outgoing)) for outgoing in run]
            if failure is None:
                delivered += of_run
            elif failure.kind == "behind":
                progress.more = True
            elif paced and isinstance(failure.error, QueueSaturated) and failure.kind == "full":
                # That is what a paced row waits for, and no fault to record.
                break
            else:
                set_back.append((of_run, failure))
                if paced:
                    break
        return delivered, set_back

    def _take(self, line: OutboxQuerySet, room: Load) -> _Taken:
        most = min(room.messages, conf.options().batch_size)
        front = list(locking.locked(line).values_list("pk", "tenant", Length("envelope"))[:most])
        ids: list[int] = []
        spare = min(room.bytes, _MOST_BYTES)
        for pk, _, size in front:
            if (spare := spare - size) < 0 and ids:
                break
            ids.append(pk)
        if not ids:
            return _Taken()
        rows = list(self._rows.filter(pk__in=ids).only(*_NEEDED).order_by("pk"))
        return _Taken(rows, front[len(ids) - 1][1], len(front) == most or len(ids) < len(front))
