"""Replays and discards: who ordered each, for which letters, and how far it has come."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.html import format_html

from django_celery_watermarks import conf
from django_celery_watermarks.admin import base, cells, job_running, job_wording
from django_celery_watermarks.letters import jobs, rows
from django_celery_watermarks.letters.models import LetterJob
from django_celery_watermarks.relay import heartbeats

_UNTENDED_SECONDS = 5


class JobAdmin(base.Page):
    list_display = ("order", "letters", "outcome", "requested_by", "created_at")
    ordering = ("-id",)
    # A job's page carries the filters of the list of letters, and never this list's.
    preserve_filters = False

    def routes(self) -> Sequence[base.Route]:
        return [
            ("<int:object_id>/change/", self.job_view, "change"),
            ("<int:object_id>/stop/", partial(self.button_view, "stop"), "stop"),
            ("<int:object_id>/go-on/", partial(self.button_view, "go_on"), "go_on"),
        ]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "view_deadletter")

    def get_queryset(self, request: HttpRequest) -> Any:
        return jobs.table()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"title": "Replays and discards", **(extra_context or {})}
        return super().changelist_view(request, context)

    def job_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        self.require(request)
        job = get_object_or_404(jobs.table(), pk=object_id)
        context = {
            "job": job,
            "state": _state(job),
            "is_untended": _is_untended(job),
            "which": job_wording.which(job.criteria),
            "how": job_wording.how(job),
            "left": job_wording.left(job),
            "may_act": self.may(request, f"{job.action}_deadletter"),
            "can_go_on": jobs.can_go_on(job),
            "letters_url": self.list_url(request, model="deadletter"),
        }
        return self.render(request, "job", str(job), crumb=self.url("changelist"), **context)

    def button_view(self, button: str, request: HttpRequest, object_id: int) -> HttpResponse:
        self.require(request)
        job = get_object_or_404(jobs.table(), pk=object_id)
        self.require(request, f"{job.action}_deadletter")
        address = self.url("change", job.pk, **self.kept(request))
        if request.method != "POST":
            return self.not_posted(request, address)
        if button == "go_on" and jobs.go_on(job):
            self.log(request, [(job.pk, str(job))], "Went on.")
            job_running.run_if_quick(self, request, job)
        elif button == "stop" and not (job.finished_at or job.is_stopping):
            self.log(request, [(job.pk, str(job))], "Stopped.")
            jobs.stop(conf.celery_app(), job)
        return HttpResponseRedirect(address)

    def order(self, job: LetterJob) -> str:
        return str(job)

    def letters(self, job: LetterJob) -> str:
        tasks = dict.fromkeys(kind["task"] for kind in (job.summary or {}).get("kinds", ()))
        texts = (job_wording.which(job.criteria), ", ".join(tasks))
        return format_html('{}<div class="wm-quiet">{}</div>', *map(cells.shortened, texts))

    def outcome(self, job: LetterJob) -> str:
        outcome = cells.shortened(job_wording.outcome(job))
        return format_html('{}<div class="wm-quiet">{}</div>', _state(job), outcome)


def _state(job: LetterJob) -> str:
    if job.finished_at:
        if jobs.STOPPED in job.left:
            return "Stopped"
        return "Ended with letters left" if jobs.can_go_on(job) else "Finished"
    if job.is_stopping:
        return "Stopping"
    if _is_untended(job):
        return "Waiting for a relay"
    if job.last_error:
        return "Held up"
    return "Waiting for room" if job.full_queues else "Running"


def _is_untended(job: LetterJob) -> bool:
    idle_for = (timezone.now() - job.held_until).total_seconds()
    is_idle = not job.finished_at and idle_for > _UNTENDED_SECONDS
    return is_idle and not heartbeats.running(rows.home())
