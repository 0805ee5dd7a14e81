"""Adds to queues' statuses what takes a look at their messages and their leases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from celery_watermarks.facts import QueueStatus
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.store.facts import leases, tasks
from celery_watermarks.store.session import Session

_MOST_TASKS_NAMED = 10


def with_tasks(session: Session, statuses: Sequence[QueueStatus]) -> list[QueueStatus]:
    depths = tasks.depths(session, [q for q in statuses if not q.name.startswith(MAILBOX_PREFIX)])
    return [
        replace(q, tasks=of.portions[:_MOST_TASKS_NAMED], tasks_are_sampled=of.is_sampled)
        if (of := depths.get(q.name))
        else q
        for q in statuses
    ]


def with_leases(session: Session, statuses: Sequence[QueueStatus]) -> list[QueueStatus]:
    leased = [status.name for status in statuses if status.leased]
    listings = dict(leases.listings(session, leased, leases.OVERDUE_SECONDS))
    return [
        replace(
            q,
            oldest_lease_age=of.oldest_age,
            overdue_leases=sum(lease.is_overdue for lease in of.leases),
        )
        if (of := listings.get(q.name))
        else q
        for q in statuses
    ]
