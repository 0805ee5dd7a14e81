"""The queues as Redis has them now, and an operator's orders to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from celery import Celery
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import urlencode

from celery_watermarks import ConfigurationError, StoreUnavailable, WatermarksError, queue_status
from celery_watermarks.records import QueueStatus
from django_celery_watermarks import conf
from django_celery_watermarks.admin import base, queue_orders, queue_rows
from django_celery_watermarks.admin.override_form import OverrideForm
from django_celery_watermarks.text import storable, storable_name

Order = Callable[[Celery, QueueStatus, Mapping[str, Any]], str]

_BUTTONS: dict[str, Order] = {
    "pause": queue_orders.pause,
    "resume": queue_orders.resume,
    "clear": queue_orders.end_override,
}
_ORDERS_SHOWN = 10


class QueueAdmin(base.Page):
    def routes(self) -> Sequence[base.Route]:
        buttons = [(f"{n}/", partial(self.order_view, order), n) for n, order in _BUTTONS.items()]
        return [*buttons, ("override/", self.override_view, "override")]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        words = request.GET.get("q", "").strip()
        context: dict[str, Any] = {
            "words": words,
            "kept": urlencode({base.KEPT: request.GET.urlencode()}) if request.GET else "",
            "may_control": self.may(request, "control_queue"),
            "may_see_letters": self.may(request, "view_deadletter"),
            "orders": self.log_entries().select_related("user").order_by("-pk")[:_ORDERS_SHOWN],
        }
        try:
            rows = queue_rows.trouble_first(queue_status(conf.celery_app()))
        except WatermarksError as error:
            context.update(fault=str(error), is_down=isinstance(error, StoreUnavailable))
        else:
            found = [row for row in rows if words.casefold() in row.status.name.casefold()]
            context["page"] = Paginator(found, self.list_per_page).get_page(request.GET.get("p"))
            context["has_many"] = len(rows) > self.list_per_page // 5
            context["summary"] = queue_rows.summary(rows)
        return self.render(request, "queues", "Queues", **context, **(extra_context or {}))

    def order_view(self, order: Order, request: HttpRequest) -> HttpResponse:
        self.require(request, "control_queue")
        if request.method != "POST":
            return self.not_posted(request, self.list_url(request))
        try:
            self._give(request, order, request.POST.get("queue", ""), request.GET)
        except WatermarksError as error:
            messages.error(request, storable(str(error)))
        return HttpResponseRedirect(self.list_url(request))

    def override_view(self, request: HttpRequest) -> HttpResponse:
        self.require(request, "control_queue")
        key, status = request.GET.get("queue", ""), None
        if request.method == "POST":
            # Whatever goes wrong, an outage too, the form comes back with what was typed.
            form = OverrideForm(request.POST)
            try:
                if form.is_valid():
                    self._give(request, queue_orders.override, key, form.cleaned_data)
                    return HttpResponseRedirect(self.list_url(request))
            except WatermarksError as error:
                form.add_error(None, storable(str(error)))
        else:
            try:
                status = _status_of(key)
            except WatermarksError as error:
                messages.error(request, storable(str(error)))
                return HttpResponseRedirect(self.list_url(request))
            form = OverrideForm(initial=OverrideForm.marks_of(status))
        return self.render(
            request, "override", storable(f"Override {key}"), form=form, status=status
        )

    def _give(self, request: HttpRequest, order: Order, key: str, given: Mapping[str, Any]) -> None:
        status = _status_of(key)
        try:
            outcome = storable(order(conf.celery_app(), status, given))
        except queue_orders.NothingToDo as so_already:
            messages.info(request, f"Queue {key}: {so_already}")
        else:
            self.log(request, [(key, key)], outcome)
            messages.success(request, f"Queue {key}: {outcome}")


def _status_of(key: str) -> QueueStatus:
    for status in queue_status(conf.celery_app()):
        if storable_name(status.name) == key:
            return status
    raise ConfigurationError(f"There is no queue {key!r}.")
