"""Finds dead letters, and changes nothing."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from celery import Celery

from celery_watermarks import apps, archives
from celery_watermarks.archives import Selection
from celery_watermarks.dead_letters import searching
from celery_watermarks.dead_letters.summaries import task_name_of, tenant_in
from celery_watermarks.records import Letter


def select(app: Celery, selection: Selection) -> Iterator[Letter]:
    """Oldest first."""
    if not (archive := archives.of(app)):
        yield from _in_redis(app, selection)
        return
    # Redis first: a letter that moves meanwhile is then seen twice, rather than never.
    in_redis = list(_in_redis(app, selection)) if apps.uses_watermarks(app) else []
    seen = {(letter.queue, letter.id) for letter in in_redis}
    archived = (one for one in archive.select(selection) if (one.queue, one.id) not in seen)
    yield from heapq.merge(in_redis, archived, key=_age)


def count_by_queue(app: Celery) -> dict[str, int]:
    counts: Counter[str] = Counter()
    if archive := archives.of(app):
        counts.update(archive.counts())
    if apps.uses_watermarks(app):
        store = apps.link_of(app).store
        counts.update(store.letters.counts(store.catalog.queues()))
    return dict(+counts)


def task_of(letter: Letter) -> str | None:
    return task_name_of(letter.envelope, letter.task_id)


def tenant_of(letter: Letter) -> str:
    return tenant_in(letter.envelope, letter.task_id)


def _age(letter: Letter) -> float:
    return letter.buried_at


def _in_redis(app: Celery, selection: Selection) -> Iterator[Letter]:
    store = apps.link_of(app).store
    store.catalog.check_format()
    queues = list(dict.fromkeys(selection.queues)) or store.catalog.queues()
    holding = [queue for queue, count in store.letters.counts(queues).items() if count]
    ids = list(dict.fromkeys(selection.ids))
    named = [letter for queue in holding if ids for letter in store.letters.find(queue, ids)]
    if ids and {letter.id for letter in named} == set(ids):
        letters: Iterator[Letter] = iter(sorted(named, key=_age))
    else:
        of_each = [store.letters.of_queue(queue, selection.since or 0) for queue in holding]
        letters = heapq.merge(*of_each, key=_age)
    if (until := selection.until) is not None:
        letters = takewhile(lambda letter: letter.buried_at <= until, letters)
    return (letter for letter in letters if _matches(app, letter, selection))


def _matches(app: Celery, letter: Letter, selection: Selection) -> bool:
    return (
        (not selection.ids or letter.id in selection.ids or letter.task_id in selection.ids)
        and (not selection.reasons or letter.reason in selection.reasons)
        and (not selection.exceptions or letter.exception in selection.exceptions)
        and letter.buried_at >= (selection.since or 0)
        and (not selection.tasks or task_of(letter) in selection.tasks)
        and (not selection.tenants or tenant_of(letter) in selection.tenants)
        and (not selection.text or searching.matches(app, letter, selection.text))
    )
