"""The queues as Redis has them now, and an operator's orders to them."""

from __future__ import annotations

import glob
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from celery import Celery
from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect

from celery_watermarks import ConfigurationError, StoreUnavailable, WatermarksError, queue_status
from celery_watermarks.operations import control
from celery_watermarks.records import QueueStatus
from django_celery_watermarks import conf
from django_celery_watermarks.admin import base
from django_celery_watermarks.admin.queue_rows import QueueRow
from django_celery_watermarks.text import storable, storable_name

Order = Callable[[Celery, QueueStatus], str]

_MARKS = ("soft", "hard", "hard_bytes")


class OverrideForm(forms.Form):
    soft = forms.IntegerField(label="Soft mark", required=False, min_value=1)
    hard = forms.IntegerField(label="Hard mark", required=False, min_value=0)
    hard_bytes = forms.CharField(
        label="Hard mark in bytes", required=False, help_text="Such as 200MB."
    )
    minutes = forms.IntegerField(
        label="For how many minutes", min_value=1, max_value=30 * 24 * 60, initial=60
    )


def _pause(app: Celery, status: QueueStatus) -> str:
    control.pause(app, status.name)
    return "Paused. Sends are still accepted, and only control tasks run."


def _resume(app: Celery, status: QueueStatus) -> str:
    control.resume(app, status.name)
    return "Resumed."


def _clear(app: Celery, status: QueueStatus) -> str:
    if not status.override:
        raise ConfigurationError("The override has already ended.")
    control.clear_override(app, status.override.pattern)
    return f"Ended the override of {status.override.pattern!r}."


def _override(given: dict[str, Any], app: Celery, status: QueueStatus) -> str:
    marks = {name: None if given[name] == "" else given[name] for name in _MARKS}
    pattern, earlier = glob.escape(status.name), status.override
    kept = earlier.limits if earlier and earlier.pattern == pattern else {}
    control.override(app, pattern, {**kept, **marks}, given["minutes"] * 60)
    shown = ", ".join(f"{name} {'none' if mark is None else mark}" for name, mark in marks.items())
    return f"Overrode the marks for {given['minutes']} min: {shown}."


class QueueAdmin(base.Page):
    def routes(self) -> Sequence[base.Route]:
        orders = {"pause": _pause, "resume": _resume, "clear": _clear}
        buttons = [(f"{n}/", partial(self.order_view, order), n) for n, order in orders.items()]
        return [*buttons, ("override/", self.override_view, "override")]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        words = request.GET.get("q", "").strip()
        context: dict[str, Any] = {
            "words": words,
            "may_control": self.may(request, "control_queue"),
            "may_see_letters": self.may(request, "view_deadletter"),
        }
        try:
            statuses = queue_status(conf.celery_app())
        except WatermarksError as error:
            context.update(fault=str(error), is_down=isinstance(error, StoreUnavailable))
        else:
            found = [QueueRow(one) for one in statuses if words.lower() in one.name.lower()]
            context["page"] = Paginator(found, self.list_per_page).get_page(request.GET.get("p"))
            context["has_many"] = len(statuses) > self.list_per_page // 5
        return self.render(request, "queues", "Queues", **context, **(extra_context or {}))

    def order_view(self, order: Order, request: HttpRequest) -> HttpResponse:
        self.require(request, "control_queue")
        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        try:
            self._give(request, order, _status_of(request.POST.get("queue", "")))
        except WatermarksError as error:
            messages.error(request, storable(str(error)))
        return HttpResponseRedirect(self.url("changelist"))

    def override_view(self, request: HttpRequest) -> HttpResponse:
        self.require(request, "control_queue")
        try:
            status = _status_of(request.GET.get("queue", ""))
        except WatermarksError as error:
            messages.error(request, storable(str(error)))
            return HttpResponseRedirect(self.url("changelist"))
        marks = {name: getattr(status, name) for name in _MARKS}
        form = OverrideForm(request.POST if request.method == "POST" else None, initial=marks)
        if form.is_valid():
            try:
                self._give(request, partial(_override, form.cleaned_data), status)
                return HttpResponseRedirect(self.url("changelist"))
            except WatermarksError as error:
                form.add_error(None, storable(str(error)))
        row = QueueRow(status)
        return self.render(request, "override", f"Override {row.key}", form=form, row=row)

    def _give(self, request: HttpRequest, order: Order, status: QueueStatus) -> None:
        outcome, name = storable(order(conf.celery_app(), status)), storable_name(status.name)
        self.log(request, [(name, name)], outcome)
        messages.success(request, f"Queue {name}: {outcome}")


def _status_of(key: str) -> QueueStatus:
    for status in queue_status(conf.celery_app()):
        if storable_name(status.name) == key:
            return status
    raise ConfigurationError(f"There is no queue {key!r}.")
