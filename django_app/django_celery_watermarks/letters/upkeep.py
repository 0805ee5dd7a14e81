"""What a relay does for dead letters between its batches."""

from __future__ import annotations

import logging
import math
import time
from datetime import timedelta

from celery import Celery
from django import db
from django.db import transaction
from django.db.models import Count
from django.utils import timezone

from celery_watermarks import WatermarksError, apps, archives
from celery_watermarks.dead_letters.moving import Mover
from django_celery_watermarks import conf
from django_celery_watermarks.letters import indexing, jobs, parts, rows, tallies
from django_celery_watermarks.letters.models import DeadLetter

logger = logging.getLogger("celery_watermarks")

_REST_PER_SECOND_LOST = 4
_INDEX_EVERY_SECONDS = 60
_PRUNE_EVERY_SECONDS = 300
_RECOUNT_EVERY_SECONDS = 6 * 60 * 60
_COMPLAIN_EVERY_SECONDS = 60
_KEEP_JOBS = timedelta(days=30)


class Upkeep:
    """Moves letters out of Redis, runs bulk jobs and prunes, in the database that has them."""

    def __init__(self, app: Celery, alias: str) -> None:
        self._app = app
        self._is_home = alias == rows.home()
        self._mover: Mover | None = None
        self._next_at = self._job_at = self._prune_at = self._complain_at = -math.inf
        self._index_at = -math.inf
        self._recount_at = time.monotonic() + _RECOUNT_EVERY_SECONDS

    def step(self) -> bool:
        """Do a bounded amount, if it is time. Returns whether more is waiting."""
        if not self._is_home or time.monotonic() < self._next_at:
            return False
        more = False
        for chore in (self._move, self._run_a_job, self._index, self._prune, self._recount):
            try:
                more |= chore()
            except (db.Error, WatermarksError) as error:
                self._complain(error)
        self._next_at = -math.inf if more else time.monotonic() + conf.options().poll_seconds
        return more

    def catch_up(self) -> None:
        """Do every chore now, to its end."""
        self._recount_at = -math.inf
        while self.step():
            pass

    def _move(self) -> bool:
        if not (archive := archives.of(self._app)) or not apps.uses_watermarks(self._app):
            return False
        self._mover = self._mover or Mover(self._app, archive)
        return self._mover.step()

    def _run_a_job(self) -> bool:
        if (began := time.monotonic()) < self._job_at:
            return False
        if jobs.step(self._app):
            return True
        # A job that waits in vain for a shard must not take the relay's time from the outbox.
        self._job_at = time.monotonic() + _REST_PER_SECOND_LOST * (time.monotonic() - began)
        return False

    def _index(self) -> bool:
        if time.monotonic() < self._index_at:
            return False
        if not (more := indexing.index_some(self._app)):
            self._index_at = time.monotonic() + _INDEX_EVERY_SECONDS
        return more

    def _prune(self) -> bool:
        if time.monotonic() < self._prune_at:
            return False
        if (seconds := conf.options().keep_dead_seconds) is not None:
            old = rows.table().filter(buried_at__lt=timezone.now() - timedelta(seconds=seconds))
            if pruned := old.order_by("buried_at").delete_some():
                logger.info("Pruned %d dead letters older than KEEP_DEAD_SECONDS.", len(pruned))
                return True
        jobs.table().filter(finished_at__lt=timezone.now() - _KEEP_JOBS).delete()
        self._prune_at = time.monotonic() + _PRUNE_EVERY_SECONDS
        return False

    def _recount(self) -> bool:
        if time.monotonic() >= self._recount_at:
            self._recount_at = time.monotonic() + _RECOUNT_EVERY_SECONDS
            recount()
        return False

    def _complain(self, error: Exception) -> None:
        if time.monotonic() >= self._complain_at:
            self._complain_at = time.monotonic() + _COMPLAIN_EVERY_SECONDS
            logger.warning("Cannot tend the dead letters for now, and none is lost: %s", error)


def recount() -> None:
    """Mend the tallies, and drop loose parts, after someone has deleted letters with SQL."""
    alias = rows.home()
    loose = parts.LetterPart.objects.using(alias).exclude(letter_pk__in=rows.table().values("pk"))
    # Read first, since on MySQL a DELETE would lock the letters that it looks at.
    for pk in set(loose.values_list("letter_pk", flat=True)):
        parts.LetterPart.objects.using(alias).filter(letter_pk=pk).delete()
    counted = dict(rows.table().values_list("kind").annotate(letters=Count("*")))
    for tally in tallies.LetterTally.objects.using(alias):
        if tally.letters == counted.get(tally.kind):
            continue
        like = [DeadLetter(**{name: getattr(tally, name) for name in tallies.COPIED})]
        with transaction.atomic(alias):
            tallies.lock(alias, like)
            tally.letters = rows.table().filter(kind=tally.kind).count()
            tally.save(using=alias, update_fields=["letters"])
            tallies.drop_empty(alias, like)
