"""Fills in the tenant and the searchable text of the letters that an earlier release stored.

A migration cannot: it must not run the app's redaction hook, and during a rolling upgrade old
relays go on adding such letters.
"""

from __future__ import annotations

from celery import Celery
from django.db import transaction

from django_celery_watermarks.letters import rows


def index_some(app: Celery) -> bool:
    """A page, newest first. Returns whether more may be waiting."""
    alias = rows.home()
    page = list(rows.table().filter(tenant=None).order_by("-buried_at", "-pk")[: rows.PAGE])
    if not page:
        return False
    indexed = [rows.made_searchable(app, row).fitted(alias) for row in page]
    with transaction.atomic(alias):
        # In the order in which every writer locks letters, so that none can deadlock.
        for row in sorted(indexed, key=lambda row: row.pk):
            rows.table().filter(pk=row.pk).update(tenant=row.tenant, searchable=row.searchable)
    return len(page) == rows.PAGE
