"""Bulk jobs: how far each has come, and its outcome."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils import timezone

from django_celery_watermarks import conf
from django_celery_watermarks.admin import base
from django_celery_watermarks.letters import jobs
from django_celery_watermarks.letters.models import LetterJob

_UNTENDED_SECONDS = 5


class JobAdmin(base.Page):
    list_display = ("__str__", "state", "gone", "requested_by", "created_at")
    ordering = ("-id",)

    def routes(self) -> Sequence[base.Route]:
        return [
            ("<int:object_id>/change/", self.job_view, "change"),
            ("<int:object_id>/stop/", self.stop_view, "stop"),
        ]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "view_deadletter")

    def get_queryset(self, request: HttpRequest) -> Any:
        return jobs.table()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"title": "Bulk jobs", **(extra_context or {})})

    def job_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        self.require(request)
        job = get_object_or_404(jobs.table(), pk=object_id)
        may_stop = self.may(request, f"{job.action}_deadletter")
        context = {"job": job, "state": self.state(job), "may_stop": may_stop}
        context["left"] = list(job.left.items())
        return self.render(request, "job", str(job), is_untended=_is_untended(job), **context)

    def stop_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        self.require(request)
        job = get_object_or_404(jobs.table(), pk=object_id)
        self.require(request, f"{job.action}_deadletter")
        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        self.log(request, [(job.pk, str(job))], "Stopped.")
        jobs.stop(conf.celery_app(), job)
        return HttpResponseRedirect(self.url("change", job.pk))

    def state(self, job: LetterJob) -> str:
        if job.finished_at:
            return "Stopped" if jobs.STOPPED in job.left else "Finished"
        if job.is_stopping:
            return "Stopping"
        if _is_untended(job):
            return "Waiting for a relay"
        return "Held up" if job.last_error else "Running"

    @admin.display(description="went")
    def gone(self, job: LetterJob) -> str:
        return f"{job.done:,} of {job.total:,}"


def _is_untended(job: LetterJob) -> bool:
    idle_for = (timezone.now() - job.held_until).total_seconds()
    return not job.finished_at and idle_for > _UNTENDED_SECONDS
