"""Runs a quick job within the request, and tells the operator and the log what came of it."""

from __future__ import annotations

from django.contrib import messages
from django.contrib.admin.models import CHANGE, DELETION
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html

from django_celery_watermarks import conf
from django_celery_watermarks.admin import job_wording
from django_celery_watermarks.admin.base import Page
from django_celery_watermarks.letters import jobs, rows
from django_celery_watermarks.letters.criteria import Criteria
from django_celery_watermarks.letters.models import DeadLetter, LetterJob


def run_if_quick(page: Page, request: HttpRequest, job: LetterJob) -> None:
    if not jobs.is_quick(job):
        return
    columns = ("task", "task_id", "reason")
    parts = [] if job.criteria.get("search") else Criteria.from_json(job.criteria).parts()
    names = {row.pk: str(row) for part in parts for row in part.only(*columns)}
    jobs.run_now(conf.celery_app(), job)
    # A letter gets an entry only if it went: Django shows a deletion's entry as a plain fact.
    stayed = set(rows.table().filter(pk__in=list(names)).values_list("pk", flat=True))
    gone = [(pk, name) for pk, name in names.items() if pk not in stayed]
    flag = CHANGE if job.action == "replay" else DELETION
    page.log(request, gone, f"{job.action.title()}ed.", model=DeadLetter, flag=flag)
    outcome = job_wording.outcome(job)
    page.log(request, [(job.pk, outcome)], outcome, model=LetterJob)


def respond(page: Page, request: HttpRequest, job: LetterJob) -> HttpResponse:
    """Back to the letters with the outcome, or on to the page of a job that is under way."""
    address = page.url("change", job.pk, model="letterjob", **page.kept(request))
    if not job.finished_at:
        return HttpResponseRedirect(address)
    outcome = job_wording.outcome(job)
    if jobs.can_go_on(job):
        outcome = format_html('{} <a href="{}">Go on with the rest</a>', outcome, address)
    level = messages.SUCCESS if not job.left else messages.WARNING if job.done else messages.ERROR
    messages.add_message(request, level, outcome)
    return HttpResponseRedirect(page.list_url(request, model="deadletter"))
