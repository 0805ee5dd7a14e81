"""The list of queues as Redis has them now, and the addresses of every page about a queue."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.utils.http import urlencode

from celery_watermarks import WatermarksError, queue_status
from celery_watermarks.operations import control
from django_celery_watermarks import conf
from django_celery_watermarks.admin import (
    base,
    message_list,
    message_orders,
    order_views,
    queue_orders,
    queue_page,
    queue_rows,
    task_orders,
)


class QueueAdmin(base.Page):
    def routes(self) -> Sequence[base.Route]:
        of_queue, of_task = order_views.queue_button, order_views.task_button
        views: dict[str, Any] = {
            "one": queue_page.view,
            "messages": message_list.view,
            "pause": partial(of_queue, queue_orders.pause),
            "resume": partial(of_queue, queue_orders.resume),
            "override": order_views.override,
            "clear": partial(of_queue, queue_orders.end_override),
            "override-throttle": order_views.override_throttle,
            "clear-throttle": partial(of_queue, queue_orders.end_throttle_override),
            "pause-task": partial(of_task, task_orders.pause),
            "resume-task": partial(of_task, task_orders.resume),
        }
        views |= {order.name: partial(message_orders.view, order) for order in message_orders.ALL}
        return [(f"{name}/", partial(view, self), name) for name, view in views.items()]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        app, words = conf.celery_app(), request.GET.get("q", "").strip()
        context: dict[str, Any] = {
            "words": words,
            "kept": urlencode({base.KEPT: request.GET.urlencode()}) if request.GET else "",
            "may_control": self.may(request, "control_queue"),
            "may_see_letters": self.may(request, "view_deadletter"),
            "orders": order_views.latest(self),
        }
        try:
            statuses, paused = queue_status(app), control.paused_tasks(app)
        except WatermarksError as error:
            context.update(base.fault(error))
        else:
            rows = queue_rows.trouble_first(statuses, paused)
            found = [row for row in rows if words.casefold() in row.status.name.casefold()]
            context["page"] = Paginator(found, self.list_per_page).get_page(request.GET.get("p"))
            context["has_many"] = len(rows) > self.list_per_page // 5
            context["summary"] = queue_rows.summary(rows, len(paused))
            context["paused_tasks"] = list(paused.items())
            context["task_names"] = sorted({task.name for one in statuses for task in one.tasks})
        return self.render(request, "queues", "Queues", **context, **(extra_context or {}))
