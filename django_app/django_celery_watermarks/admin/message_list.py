"""The page of a queue's messages at one stage, with a search."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from celery import Celery
from django.http import HttpRequest, HttpResponse, QueryDict

from celery_watermarks import WatermarksError
from celery_watermarks.facts import LeaseStatus, QueueStatus
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.operations.leases import leases
from celery_watermarks.operations.peeking import Glimpse, search
from celery_watermarks.store.peeking import Stage
from django_celery_watermarks import conf
from django_celery_watermarks.admin import base, message_orders
from django_celery_watermarks.admin.queue_lookup import status_of
from django_celery_watermarks.text import storable

_STAGES: dict[str, Stage] = {
    "ready": "ready",
    "blocked": "blocked",
    "scheduled": "scheduled",
    "running": "leased",
}
# The oldest lease may be anywhere in Redis's order, so this many are read to be sorted.
_MOST_LEASES = 5_000


class Reach(NamedTuple):
    shown: int
    looked_at: int


_USUAL, _FURTHER = Reach(50, 10_000), Reach(500, 100_000)


@dataclass(frozen=True)
class MessageRow:
    message: Glimpse
    lease: LeaseStatus | None
    ticket: str
    """What its checkbox sends."""

    @property
    def arguments(self) -> str:
        given = (self.message.args, self.message.kwargs)
        return " ".join(text for text in given if text and text not in ("()", "[]", "{}"))


def stages_of(status: QueueStatus) -> dict[str, int]:
    """How many messages each stage has. A mailbox has only the first."""
    stages = ["ready"] if status.name.startswith(MAILBOX_PREFIX) else _STAGES
    return {name: getattr(status, _STAGES[name]) for name in stages}


def view(page: base.Page, request: HttpRequest) -> HttpResponse:
    page.require(request, "view_message")
    app, key, stage = conf.celery_app(), request.GET.get("queue", ""), request.GET.get("stage", "")
    stage = stage if stage in _STAGES else "ready"
    context: dict[str, Any] = {
        "key": storable(key),
        "stage": stage,
        "may_see_messages": True,
        "filters": {name: request.GET[name] for name in ("task", "tenant") if name in request.GET},
        "words": request.GET.get("q", "").strip(),
        "is_further": "further" in request.GET,
    }
    try:
        status = status_of(app, key)
        context |= _read(app, status.name, _STAGES[stage], request.GET)
    except WatermarksError as error:
        context |= base.fault(error)
    else:
        context["stages"] = stages_of(status)
        context["buttons"] = [
            order
            for order in message_orders.ALL
            if stage in order.stages
            and page.may(request, order.permission)
            and not status.name.startswith(MAILBOX_PREFIX)
        ]
    return page.render(request, "messages", storable(f"Queue {key}"), **context)


def _read(app: Celery, queue: str, stage: Stage, query: QueryDict) -> dict[str, Any]:
    reach = _FURTHER if "further" in query else _USUAL
    found = search(
        app,
        queue,
        query.get("q", ""),
        [stage],
        task=query.get("task"),
        tenant=query.get("tenant"),
        most=_MOST_LEASES if stage == "leased" else reach.shown,
        most_looked_at=reach.looked_at,
    )
    held = {lease.id: lease for lease in leases(app, queue)} if stage == "leased" else {}
    places = {id: place for place, id in enumerate(held)}
    listed = list(found.messages)
    if stage == "leased":  # Some have ended between the two reads.
        listed = sorted((one for one in listed if one.id in held), key=lambda one: places[one.id])
    rows = [
        MessageRow(one, held.get(one.id), message_orders.ticket(queue, one, held.get(one.id)))
        for one in listed[: reach.shown]
    ]
    return {
        "rows": rows,
        "looked_at": found.looked_at,
        "is_complete": found.is_complete and len(listed) <= reach.shown,
        "is_full": len(rows) == reach.shown,
    }
