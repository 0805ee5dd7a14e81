"""Makes delivered rows pending again, for when the broker has lost data."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from django.db.models import F
from django.utils import timezone

from django_celery_watermarks.models import OutboxMessage, OutboxQuerySet

_BATCH_SIZE = 500


def delivered_since(alias: str, since: datetime, queues: Sequence[str] = ()) -> OutboxQuerySet:
    # The upper bound leaves out rows that a relay delivers again while they are being re-sent.
    rows = OutboxMessage.objects.using(alias).filter(delivered_at__range=(since, timezone.now()))
    return rows.filter(queue__in=queues) if queues else rows


def resend(rows: OutboxQuerySet) -> int:
    """Returns how many there were."""
    resent = 0
    while ids := list(rows.order_by("delivered_at").values_list("pk", flat=True)[:_BATCH_SIZE]):
        resent += rows.filter(pk__in=ids).update(
            delivered_at=None, attempts=0, resends=F("resends") + 1
        )
    return resent
