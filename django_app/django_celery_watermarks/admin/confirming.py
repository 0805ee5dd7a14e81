"""Asks before a replay or a discard, and then does it or hands it to a relay."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from django.contrib import messages
from django.contrib.admin.models import ADDITION
from django.contrib.admin.options import IncorrectLookupParameters
from django.core import signing
from django.core.exceptions import BadRequest
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from celery_watermarks import ConfigurationError, dead_letters
from celery_watermarks.dead_letters.summaries import summarise
from django_celery_watermarks import conf
from django_celery_watermarks.admin import job_running, job_wording
from django_celery_watermarks.admin.base import KEPT, Page
from django_celery_watermarks.admin.letter_filters import PARAMETERS, criteria_in
from django_celery_watermarks.admin.letter_forms import DiscardForm, ReplayForm
from django_celery_watermarks.letters import jobs, rows
from django_celery_watermarks.letters.criteria import MOST_SEARCHED, TALLIED, Criteria
from django_celery_watermarks.letters.models import LetterJob
from django_celery_watermarks.text import storable_name

ACTIONS = ("replay", "discard")
_KINDS_SHOWN = 10
_IDS_SHOWN = 10


def view(page: Page, action: str, request: HttpRequest) -> HttpResponse:
    page.require(request, f"{action}_deadletter")
    form_class = ReplayForm if action == "replay" else DiscardForm
    signer = signing.Signer(salt=f"watermarks.order.{action}")
    if request.method == "POST":
        try:
            chosen = signer.unsign_object(request.POST.get("chosen", ""))
        except signing.BadSignature:
            raise BadRequest("Send the form of the confirmation page.") from None
        if earlier := jobs.table().filter(token=chosen["token"]).first():
            return job_running.respond(page, request, earlier)
        form, criteria = form_class(request.POST), Criteria.from_json(chosen["criteria"])
        if form.is_valid():
            who = storable_name(request.user.get_username(), rows.home())
            job = LetterJob(action=action, requested_by=who, **chosen, **form.options())
            return _order(page, request, job)
    else:
        criteria = _chosen_in(request).settled().as_of_now()

    counts: Counter[str] = Counter()
    for part in criteria.parts():
        counts.update(dict(part.values_list("kind").annotate(Count("pk"))))
    if not (total := counts.total()):
        messages.warning(request, f"No dead letter matches: it may be {dead_letters.GONE}.")
        return HttpResponseRedirect(page.list_url(request))
    summary = _summary(criteria, counts)
    if request.method != "POST":
        chosen = {"criteria": criteria.to_json(), "total": total, "summary": summary}
        signed = signer.sign_object({**chosen, "token": uuid4().hex}, compress=True)
        form = form_class(initial={"chosen": signed})
    order = f"{action} {job_wording.counted(total)}"
    context = {
        "action": action,
        "form": form,
        "which": job_wording.which(criteria.to_json()),
        "summary": summary,
        "in_background": total > jobs.MOST_IN_A_REQUEST,
        "most_searched": criteria.searched_since and MOST_SEARCHED,
        "warnings": _warnings(criteria, counts) if action == "replay" else [],
        "order": order,
    }
    return page.render(request, "confirm", f"{order.capitalize()}?", **context)


def _chosen_in(request: HttpRequest) -> Criteria:
    """An address that is not understood must not be taken to mean every letter."""
    try:
        if not request.GET.keys() <= {"id", KEPT, *PARAMETERS}:
            raise IncorrectLookupParameters
        pks = [int(pk) for pk in request.GET.getlist("id")]
        if not all(0 <= pk < 2**63 for pk in pks):
            raise IncorrectLookupParameters
        return replace(criteria_in(request.GET), pks=pks or None)
    except (IncorrectLookupParameters, ValueError):
        raise BadRequest("Choose the letters in the list of dead letters.") from None


def _summary(criteria: Criteria, counts: Counter[str]) -> dict[str, Any]:
    """What `summary.html` shows. The job keeps it, since its letters will be gone."""
    commonest = dict(counts.most_common(_KINDS_SHOWN))
    tallies = Criteria().tallies().in_bulk(list(commonest))
    kinds = [
        {"letters": count, **{name: getattr(tallies[kind], name) for name in TALLIED}}
        for kind, count in commonest.items()
        if kind in tallies
    ]
    few = criteria.first(_IDS_SHOWN, "task_id") if counts.total() <= _IDS_SHOWN else []
    return {
        "kinds": kinds,
        "others": counts.total() - sum(kind["letters"] for kind in kinds),
        "task_ids": [task_id for (task_id,) in few if task_id],
    }


def _warnings(criteria: Criteria, counts: Counter[str]) -> list[str]:
    tallies = criteria.tallies().only("queue", "exact")
    queues = sorted({rows.exact_queue(tally) for tally in tallies if tally.kind in counts})
    warnings = dead_letters.warnings_about(conf.celery_app(), queues)
    return warnings + [dead_letters.CHORD_WARNING] * _may_be_in_chords(criteria, counts.total())


def _may_be_in_chords(criteria: Criteria, total: int) -> bool:
    if total <= jobs.MOST_IN_A_REQUEST:
        app, letters = conf.celery_app(), map(rows.letter_of, criteria.page_after(None, total))
        with suppress(ConfigurationError):
            return any(summarise(app, one.envelope, one.task_id).may_be_in_chord for one in letters)
    return True


def _order(page: Page, request: HttpRequest, job: LetterJob) -> HttpResponse:
    if not jobs.add(job):
        # The other request of a double click has come first.
        return job_running.respond(page, request, jobs.table().get(token=job.token))
    # Before the work, so that the log has the order whatever crashes.
    page.log(request, [(job.pk, str(job))], job_wording.order(job), model=LetterJob, flag=ADDITION)
    job_running.run_if_quick(page, request, job)
    return job_running.respond(page, request, job)
