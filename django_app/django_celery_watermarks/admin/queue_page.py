"""The page of one queue: four answers, its history, and who uses it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from celery import Celery
from django.http import HttpRequest, HttpResponse
from django.utils.http import urlencode

from celery_watermarks import WatermarksError, apps
from celery_watermarks.facts import History, QueueStatus, Refused
from celery_watermarks.operations import control
from celery_watermarks.operations.history import history
from celery_watermarks.operations.queues import queue_names
from celery_watermarks.operations.tasks import task_statuses
from django_celery_watermarks import conf
from django_celery_watermarks.admin import base, message_list, order_views, queue_answers
from django_celery_watermarks.admin.queue_charts import PERIODS, Period, Timeline
from django_celery_watermarks.admin.queue_lookup import status_of
from django_celery_watermarks.admin.queue_rows import QueueRow
from django_celery_watermarks.text import storable

_MOST_TASKS = 50


@dataclass(frozen=True)
class Sender:
    """A tenant or a producer. One that is only being refused has no `amount`."""

    name: str
    amount: Any
    refused: int


def view(page: base.Page, request: HttpRequest) -> HttpResponse:
    page.require(request)
    key, past = request.GET.get("queue", ""), request.GET.get("past", "")
    past = past if past in PERIODS else "hour"
    context: dict[str, Any] = {
        "key": storable(key),
        "past": past,
        "periods": PERIODS,
        "kept": urlencode({"from": key, "past": past}),
        "may_control": page.may(request, "control_queue"),
        "may_see_letters": page.may(request, "view_deadletter"),
        "may_see_messages": page.may(request, "view_message"),
        "orders": order_views.latest(page, key),
    }
    try:
        context |= _read(conf.celery_app(), key, PERIODS[past])
    except WatermarksError as error:
        context |= base.fault(error)
    return page.render(request, "queue", storable(f"Queue {key}"), **context)


def _read(app: Celery, key: str, period: Period) -> dict[str, Any]:
    status, stored = status_of(app, key), apps.link_of(app).store.catalog.read()
    name, paused = status.name, stored.paused_tasks
    if name in queue_names(app):
        past, tasks = history(app, name, period.seconds), task_statuses(app, name)
    else:  # Only its archived dead letters are left.
        past, tasks = History(name, 60, stored.now), []
    configured = stored.configured(name) if stored.epoch else apps.configured_limits(app, name)
    row, refusals = QueueRow(status, paused), status.refusals
    return {
        "row": row,
        "status": status,
        "stages": message_list.stages_of(status),
        "answers": queue_answers.answers(row, past, period),
        "timeline": Timeline(status, configured, past, period),
        "tasks": [(task, task.name in paused) for task in tasks[:_MOST_TASKS]],
        "more_tasks": max(len(tasks) - _MOST_TASKS, 0),
        "tenants": _tenants(status),
        "producers": _senders({one.node: one for one in status.producers}, refusals.producers),
        "throttles": control.throttles(app, name),
    }


def _tenants(status: QueueStatus) -> list[tuple[Sender, float]]:
    """Each with its weight."""
    tenants = _senders({one.name: one.depth for one in status.tenants}, status.refusals.tenants)
    return [(one, status.tenant_weights.get(one.name, 1)) for one in tenants if one.name]


def _senders(amounts: Mapping[str, Any], refusals: Sequence[Refused]) -> list[Sender]:
    refused = {one.name: one.count for one in refusals}
    return [
        Sender(name, amounts.get(name), refused.get(name, 0)) for name in {**amounts, **refused}
    ]
