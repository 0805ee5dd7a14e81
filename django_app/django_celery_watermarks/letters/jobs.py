"""Replays or discards the letters that an operator chose: at once if few, else a page at a time."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from celery import Celery
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from celery_watermarks import ConfigurationError, WatermarksError, dead_letters
from celery_watermarks.records import Letter
from django_celery_watermarks import conf
from django_celery_watermarks.letters import rows
from django_celery_watermarks.letters.criteria import Criteria
from django_celery_watermarks.letters.models import DeadLetter, LetterJob
from django_celery_watermarks.text import storable, storable_name

logger = logging.getLogger("celery_watermarks")

MOST_IN_A_REQUEST = 200
STOPPED = "the job was stopped"
_HOLD = timedelta(seconds=30)
_PAUSE_AFTER_FAULT = timedelta(seconds=2)
_PAUSE_FOR_ROOM = timedelta(seconds=0.25)
_PROGRESS = (
    "done left in_doubt full_queues due_at last_buried_at last_id held_until last_error finished_at"
).split()


def table() -> QuerySet[LetterJob]:
    return LetterJob.objects.using(rows.home())


def is_quick(job: LetterJob) -> bool:
    """Whether the request that orders it can do it."""
    return job.total - job.done <= MOST_IN_A_REQUEST and not (job.rate or job.wait)


def add(job: LetterJob) -> bool:
    """False if its confirmation has made a job already. A quick job is held for `run_now`."""
    job.held_until = _first_hold(job)
    try:
        with transaction.atomic(rows.home()):
            job.save(using=rows.home())
    except IntegrityError:
        return False
    return True


def can_go_on(job: LetterJob) -> bool:
    return bool(job.finished_at and job.left.keys() - {dead_letters.GONE})


def go_on(job: LetterJob) -> bool:
    """Opens an ended job again, for the letters that it left. False if someone else has."""
    if not can_go_on(job):
        return False
    afresh = {"left": {}, "last_error": "", "is_stopping": False, "held_until": _first_hold(job)}
    cleared = dict.fromkeys(("finished_at", "last_buried_at", "due_at", "full_queues"))
    is_ours = table().filter(pk=job.pk, finished_at=job.finished_at).update(**afresh, **cleared)
    job.refresh_from_db()
    return bool(is_ours)


def _first_hold(job: LetterJob) -> datetime:
    return timezone.now() + _HOLD * is_quick(job)


def run_now(app: Celery, job: LetterJob) -> None:
    """To its end, which an outage brings at once. If this process dies, a relay finishes it."""
    try:
        while not job.finished_at:
            _do_page(app, job)
    except WatermarksError as error:
        _finish(job, storable(str(error), rows.home()))
    _save(job, job.held_until)


def step(app: Celery, **conditions: int) -> bool:
    """Do a page of the job that has waited longest. Returns whether it did."""
    now = timezone.now()
    is_due = Q(due_at=None) | Q(due_at__lte=now) | Q(is_stopping=True)
    free = table().filter(is_due, finished_at=None, held_until__lte=now, **conditions)
    if not (job := free.order_by("held_until").first()):
        return False
    # A relay that dies keeps the job no longer than this, and a page is safe to repeat.
    row, hold = table().filter(pk=job.pk, finished_at=None), now + _HOLD
    if not row.filter(held_until=job.held_until).update(held_until=hold):
        return False
    try:
        _do_page(app, job)
        job.last_error = ""
    except Exception as error:
        if (why := storable(str(error), rows.home())) != job.last_error:
            logger.error("Bulk job %d is held up, and will try again: %s", job.pk, why)
        job.last_error, job.due_at = why, timezone.now() + _PAUSE_AFTER_FAULT
    job.held_until = timezone.now()
    _save(job, hold)
    return not job.last_error


def stop(app: Celery, job: LetterJob) -> None:
    """If a relay holds it, that ends it, so that the page under way is still counted."""
    table().filter(pk=job.pk, finished_at=None).update(is_stopping=True)
    step(app, pk=job.pk)


def _save(job: LetterJob, hold: datetime) -> None:
    """Unless the hold has lapsed, and another has taken the job."""
    progress = {name: getattr(job, name) for name in _PROGRESS}
    table().filter(pk=job.pk, finished_at=None, held_until=hold).update(**progress)


def _do_page(app: Celery, job: LetterJob) -> None:
    try:
        criteria = Criteria.from_json(job.criteria)
    except ConfigurationError as error:
        _finish(job, str(error))
        return
    # A job that waits for room goes through its letters in passes. Each pass tries every queue
    # until it is full, and then steps over that queue's letters.
    full = set(job.full_queues or ()) if job.position else set()
    size = rows.PAGE if job.is_stopping else _allowance(job)
    page = criteria.page_after(job.position, size, ~Q(queue__in=full) if full else None)
    if job.action == "replay" and not job.last_error:
        # A letter is pinned only while it is being sent, so these were cut short by a crash.
        job.in_doubt = sum(bool(row.replaying_to) for row in page)
    if job.is_stopping:
        _finish(job, STOPPED)
        return
    if page:
        deferred = _do_letters(app, job, page)
        full.update(storable_name(letter.queue, rows.home()) for letter in deferred)
    job.full_queues = sorted(full)
    if len(page) < size and full:
        next_pass_at = timezone.now() + _PAUSE_FOR_ROOM
        job.last_buried_at, job.left = None, {}
        job.due_at = max(job.due_at or next_pass_at, next_pass_at)
    elif len(page) < size or job.dealt_with >= job.total:
        _finish(job, dead_letters.GONE)


def _allowance(job: LetterJob) -> int:
    """How many letters its rate lets go now. Time that it lost is made up for only briefly."""
    if not job.rate:
        return rows.PAGE
    now = timezone.now()
    longest_gap = timedelta(seconds=max(2 * conf.options().poll_seconds, 1))
    job.due_at = max(job.due_at or now, now - longest_gap)
    return min(1 + int(max((now - job.due_at).total_seconds(), 0) * job.rate), rows.PAGE)


def _do_letters(app: Celery, job: LetterJob, page: list[DeadLetter]) -> list[Letter]:
    """Returns those that wait for room."""
    outcome = dead_letters.Outcome()
    try:
        _act(app, job, map(rows.letter_of, page), outcome)
    finally:
        # After a fault the page is tried again, but without the letters that have gone.
        job.done, job.in_doubt = job.done + outcome.done, max(job.in_doubt, outcome.in_doubt)
    left = Counter(job.left)
    left.update({storable(cause, rows.home()): n for cause, n in outcome.left.items()})
    job.left, job.in_doubt = dict(left), 0
    job.last_buried_at, job.last_id = page[-1].buried_at, page[-1].pk
    if job.rate and job.due_at:
        job.due_at += timedelta(seconds=outcome.done / job.rate)
    return outcome.deferred


def _act(
    app: Celery, job: LetterJob, page: Iterable[Letter], outcome: dead_letters.Outcome
) -> None:
    if job.action == "discard":
        dead_letters.discard(app, page, outcome=outcome)
    else:
        to = job.to or None
        dead_letters.replay(app, page, to=to, force=job.force, defer=job.wait, outcome=outcome)


def _finish(job: LetterJob, cause_of_the_rest: str) -> None:
    rest = job.total - job.dealt_with
    in_doubt = min(job.in_doubt, rest)
    ended = Counter({dead_letters.IN_DOUBT: in_doubt, cause_of_the_rest: rest - in_doubt})
    job.left, job.finished_at = dict(Counter(job.left) + ended), timezone.now()
