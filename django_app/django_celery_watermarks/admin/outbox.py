"""The outbox: what is pending, how old it is, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.core.paginator import Paginator
from django.db import router
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from celery_watermarks.units import duration
from django_celery_watermarks import conf
from django_celery_watermarks.admin import base, cells
from django_celery_watermarks.models import OutboxMessage, RelayHeartbeat
from django_celery_watermarks.relay import heartbeats

# A relay beats every 10 s, or after each poll if that is longer.
_LATE_AFTER_SECONDS = 20
_LONGEST_ERROR = 500


def _alias_in(request: HttpRequest) -> str:
    given, usual, aliases = (
        request.GET.get("database"),
        router.db_for_write(OutboxMessage),
        conf.databases(),
    )
    return str(next(alias for alias in (given, usual, *aliases) if alias in aliases))


@dataclass(frozen=True)
class _Relays:
    """What the heartbeats of one database say, the latest first."""

    running: Sequence[RelayHeartbeat]

    @property
    def fault(self) -> str:
        """Why nothing can be delivered, if every relay says so."""
        is_held_up = self.running and all(relay.fault for relay in self.running)
        return cells.redacted("", self.running[0].fault)[:_LONGEST_ERROR] if is_held_up else ""

    @property
    def silent_for(self) -> float | None:
        """Seconds, if it is longer than a relay that works would take."""
        if not self.running:
            return None
        seconds = (timezone.now() - self.running[0].seen_at).total_seconds()
        return seconds if seconds > _LATE_AFTER_SECONDS + conf.options().poll_seconds else None

    def why(self, row: OutboxMessage) -> tuple[str, str]:
        """Why a row waits now, and the error of its last try if that still explains anything."""
        error = cells.redacted(row.task, row.last_error)[:_LONGEST_ERROR]
        if row.attempts and row.next_attempt_at:
            pause = duration(max((row.next_attempt_at - timezone.now()).total_seconds(), 0))
            then = f"The next is in {pause}." if self.running else "The next needs a relay."
            return f"Attempt {row.attempts} failed. {then}", error
        if not self.running:
            return "No relay is running.", ""
        if self.fault:
            return "The broker cannot take it for now.", ""
        if self.silent_for:
            return "The relay does not answer.", ""
        if row.paced_for:
            return "It is paced, and waits for room in its queue.", ""
        if error:
            return "The broker did not take it at the last try.", error
        return "The relay has not reached it yet.", ""


class OutboxAdmin(base.Page):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        alias = _alias_in(request)
        rows, relays = OutboxMessage.objects.using(alias), _Relays(heartbeats.running(alias))
        backlog = rows.backlog()
        pending = rows.pending().defer("envelope", "extras").annotate(head=cells.ENVELOPE_HEAD)
        paginator = Paginator(pending, self.list_per_page)
        paginator.count = backlog.pending
        page = paginator.get_page(request.GET.get("p"))
        context = {
            "alias": alias,
            "aliases": conf.databases(),
            "backlog": backlog,
            "relays": relays,
            "page": page,
            "rows": [(row, cells.arguments(row), *relays.why(row)) for row in page],
        }
        return self.render(request, "outbox", "Outbox messages", **context, **(extra_context or {}))
