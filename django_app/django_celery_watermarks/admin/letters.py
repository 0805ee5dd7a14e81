"""Dead letters: the list, and one letter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html
from django.utils.http import urlencode

from celery_watermarks import ConfigurationError, WatermarksError, dead_letters
from django_celery_watermarks import conf
from django_celery_watermarks.admin import base, cells, confirming
from django_celery_watermarks.admin.letter_filters import PARAMETERS, NoTime, criteria_in
from django_celery_watermarks.admin.letter_list import LetterList
from django_celery_watermarks.letters import indexing, jobs, rows
from django_celery_watermarks.letters.models import DeadLetter
from django_celery_watermarks.templatetags.watermarks_admin import age, dotted
from django_celery_watermarks.text import storable

_MOVED_IN_A_REQUEST = 500


class LetterAdmin(base.Page):
    actions = ("replay_selected", "discard_selected")
    change_list_template = "admin/watermarks/letters.html"
    list_display = ("task_name", "arguments", "cause", "queue", "buried")
    ordering = ("-buried_at",)
    search_fields = ("task_id",)
    search_help_text = "Words in a task's name, arguments or error, or the start of an id."
    sortable_by = ("buried",)

    def routes(self) -> Sequence[base.Route]:
        acts = [(f"{act}/", partial(confirming.view, self, act), act) for act in confirming.ACTIONS]
        return [*acts, ("<int:object_id>/change/", self.letter_view, "change")]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[LetterList]:
        return LetterList

    def has_replay_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "replay_deadletter")

    def has_discard_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "discard_deadletter")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        if (action := request.POST.get("action")) in self.actions:
            self.require(request, action.replace("_selected", "_deadletter"))
        try:
            criteria = criteria_in(request.GET)
        except NoTime as error:
            messages.error(request, storable(str(error)))
            others = {k: str(v) for k, v in request.GET.items() if k not in ("buried", "until")}
            return HttpResponseRedirect(f"{request.path}?{urlencode(others)}")
        needs_index = criteria.text or criteria.tenant is not None
        context = {
            "title": "Dead letters",
            "note": _fetch_from_redis(),
            "is_indexing": needs_index and indexing.index_some(conf.celery_app()),
            "jobs": jobs.table().filter(finished_at=None).order_by("pk")[:5],
            **self._powers(request),
        }
        return super().changelist_view(request, {**context, **(extra_context or {})})

    def letter_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        self.require(request)
        if not (row := rows.table().filter(pk=object_id).first()):
            messages.warning(request, f"That dead letter was {dead_letters.GONE}.")
            return HttpResponseRedirect(self.list_url(request))
        try:
            letter = dead_letters.view(conf.celery_app(), rows.letter_of(row))
        except ConfigurationError as error:
            messages.error(request, str(error))
            return HttpResponseRedirect(self.list_url(request))
        alike = self.url("changelist", task=row.task, exception=row.exception, each=1)
        context = {"row": row, "letter": letter, "alike": alike, **self._powers(request)}
        context["act"] = urlencode({"id": row.pk, **self.kept(request)})
        context["of_tenant"] = row.tenant and self.url("changelist", tenant=row.tenant)
        # A template would take a header named "items" for the dictionary's method.
        context["headers"] = list(letter.headers.items())
        return self.render(request, "letter", row.task or "Dead letter", **context)

    @admin.action(description="Replay selected dead letters", permissions=["replay"])
    def replay_selected(self, request: HttpRequest, queryset: Any) -> HttpResponse:
        return self._ask(request, "replay")

    @admin.action(description="Discard selected dead letters", permissions=["discard"])
    def discard_selected(self, request: HttpRequest, queryset: Any) -> HttpResponse:
        return self._ask(request, "discard")

    @admin.display(description="task")
    def task_name(self, row: DeadLetter) -> str:
        return dotted(row.task)

    def arguments(self, row: DeadLetter) -> str:
        return cells.arguments(row)

    def cause(self, row: DeadLetter) -> str:
        detail = cells.shortened(cells.redacted(row.task, row.detail))
        return format_html('{}<div class="wm-quiet">{}</div>', row.exception or row.reason, detail)

    @admin.display(ordering="buried_at")
    def buried(self, row: DeadLetter) -> str:
        return format_html(
            '<span class="nowrap" title="{}">{} ago</span>', row.buried_at, age(row.buried_at)
        )

    def _ask(self, request: HttpRequest, action: str) -> HttpResponse:
        query: dict[str, Any] = {k: v for k, v in request.GET.items() if k in PARAMETERS}
        if request.POST.get("select_across") != "1":
            query = {"id": request.POST.getlist(ACTION_CHECKBOX_NAME)}
        kept = {base.KEPT: request.GET.urlencode()} if request.GET else {}
        return HttpResponseRedirect(self.url(action, **query, **kept))

    def _powers(self, request: HttpRequest) -> dict[str, bool]:
        return {
            "may_replay": self.has_replay_permission(request),
            "may_discard": self.has_discard_permission(request),
        }


def _fetch_from_redis() -> str:
    """So that the list is whole with no relay running. Returns what it lacks, if anything."""
    try:
        if dead_letters.archive_all(conf.celery_app(), _MOVED_IN_A_REQUEST) < _MOVED_IN_A_REQUEST:
            return ""
    except WatermarksError as error:
        return storable(f"Dead letters that are still in Redis are missing from this list. {error}")
    return "More dead letters are on their way from Redis. Reload to see them."
