"""The buttons and forms by which an operator orders a queue, a throttle or a task."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from celery import Celery
from django import forms
from django.contrib import messages
from django.contrib.admin.models import LogEntry
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from celery_watermarks import WatermarksError
from celery_watermarks.facts import QueueStatus
from django_celery_watermarks import conf
from django_celery_watermarks.admin import base, queue_orders
from django_celery_watermarks.admin.override_forms import OverrideForm, ThrottleForm
from django_celery_watermarks.admin.queue_lookup import status_of
from django_celery_watermarks.text import storable

Order = Callable[[Celery, QueueStatus, Mapping[str, Any]], str]

# A task is paused in every queue, so its log entries have no queue's key as their id.
_EVERY_QUEUE = ""
_ORDERS_SHOWN = 10


def latest(page: base.Page, key: str | None = None) -> QuerySet[LogEntry]:
    """The log's entries for one queue, or for all."""
    entries = page.log_entries().select_related("user").order_by("-pk")
    if key is not None:
        entries = entries.filter(object_id__in=[storable(key), _EVERY_QUEUE])
    return entries[:_ORDERS_SHOWN]


def queue_button(order: Order, page: base.Page, request: HttpRequest) -> HttpResponse:
    key = request.POST.get("queue", "")
    return _button(page, request, lambda: _give(page, request, order, key, request.GET))


def task_button(
    order: Callable[[Celery, str], str], page: base.Page, request: HttpRequest
) -> HttpResponse:
    def give() -> None:
        task = request.POST.get("task", "").strip()
        subject = (_EVERY_QUEUE, storable(task))
        _report(page, request, "Task", subject, lambda: order(conf.celery_app(), task))

    return _button(page, request, give)


def override(page: base.Page, request: HttpRequest) -> HttpResponse:
    def read(status: QueueStatus) -> dict[str, Any]:
        return {"status": status, "form": OverrideForm(initial=OverrideForm.limits_of(status))}

    title = f"Override {request.GET.get('queue', '')}"
    return _form(page, request, "override", title, OverrideForm, queue_orders.override, read)


def override_throttle(page: base.Page, request: HttpRequest) -> HttpResponse:
    key = request.GET.get("throttle", "")

    def read(status: QueueStatus) -> dict[str, Any]:
        throttle = queue_orders.throttle_of(conf.celery_app(), status.name, key)
        return {"throttle": throttle, "form": ThrottleForm(initial=throttle.allowance._asdict())}

    title = f"Override the throttle {key} of {request.GET.get('queue', '')}"
    order = queue_orders.override_throttle
    return _form(page, request, "override_throttle", title, ThrottleForm, order, read)


def _back(page: base.Page, request: HttpRequest) -> str:
    """The page that the button was on: a queue's, or the list."""
    if "from" not in request.GET:
        return page.list_url(request)
    chosen = {"past": past} if (past := request.GET.get("past")) else {}
    return page.url("one", queue=request.GET["from"], **chosen)


def _button(page: base.Page, request: HttpRequest, give: Callable[[], None]) -> HttpResponse:
    page.require(request, "control_queue")
    if request.method != "POST":
        return page.not_posted(request, _back(page, request))
    try:
        give()
    except WatermarksError as error:
        messages.error(request, storable(str(error)))
    return HttpResponseRedirect(_back(page, request))


def _form(
    page: base.Page,
    request: HttpRequest,
    template: str,
    title: str,
    kind: type[forms.Form],
    order: Order,
    read: Callable[[QueueStatus], dict[str, Any]],
) -> HttpResponse:
    """`read` gives the context of the page as it is first shown."""
    page.require(request, "control_queue")
    key, back = request.GET.get("queue", ""), _back(page, request)
    if request.method == "POST":
        # Whatever goes wrong, an outage too, the form comes back with what was typed.
        context: dict[str, Any] = {"form": (form := kind(request.POST))}
        try:
            if form.is_valid():
                _give(page, request, order, key, request.GET.dict() | form.cleaned_data)
                return HttpResponseRedirect(back)
        except WatermarksError as error:
            form.add_error(None, storable(str(error)))
    else:
        try:
            context = read(status_of(conf.celery_app(), key))
        except WatermarksError as error:
            messages.error(request, storable(str(error)))
            return HttpResponseRedirect(back)
    return page.render(request, template, storable(title), back=back, **context)


def _give(
    page: base.Page, request: HttpRequest, order: Order, key: str, given: Mapping[str, Any]
) -> None:
    app = conf.celery_app()
    _report(page, request, "Queue", (key, key), lambda: order(app, status_of(app, key), given))


def _report(
    page: base.Page,
    request: HttpRequest,
    noun: str,
    subject: tuple[str, str],
    act: Callable[[], str],
) -> None:
    """Acts, and tells the operator and the log. `subject` is the log entry's id and name."""
    try:
        outcome = storable(act())
    except queue_orders.NothingToDo as so_already:
        messages.info(request, f"{noun} {subject[1]}: {so_already}")
    else:
        page.log(request, [subject], outcome)
        messages.success(request, f"{noun} {subject[1]}: {outcome}")
