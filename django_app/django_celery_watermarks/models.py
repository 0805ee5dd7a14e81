"""The outbox, the inbox and the dead letters."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connections, models
from django.utils import timezone

from celery_watermarks.records import Outgoing
from celery_watermarks.transport import flow_headers
from django_celery_watermarks.extras import unpack
from django_celery_watermarks.letters.models import DeadLetter
from django_celery_watermarks.relay.heartbeats import RelayHeartbeat
from django_celery_watermarks.text import LONGEST_NAME

__all__ = [
    "Backlog",
    "DeadLetter",
    "InboxEntry",
    "OutboxMessage",
    "OutboxQuerySet",
    "RelayHeartbeat",
]


class Backlog(NamedTuple):
    pending: int
    oldest_age: float
    """In seconds; 0 if nothing is pending."""


class OutboxQuerySet(models.QuerySet["OutboxMessage"]):
    def pending(self) -> OutboxQuerySet:
        """Paced rows too."""
        # No other order may be asked for: only this one keeps a planner with stale statistics
        # from walking the primary key through every delivered row.
        # MySQL, alone, sorts instead of using the index if the order names a column that is NULL.
        leading = () if connections[self.db].vendor == "mysql" else ("delivered_at",)
        return self.filter(delivered_at=None).order_by(*leading, "paced_for", "tenant", "id")

    def line(self, paced_for: str = "", tenant: str | None = None) -> OutboxQuerySet:
        """The pending rows that are not paced, or those paced for one queue.

        They come by tenant, and each tenant's oldest first. The tenant "" has the rows without one.
        """
        rows = self.pending().filter(paced_for=paced_for)
        # A range, since an equality would let SQLite reduce the order to the primary key's.
        return rows if tenant is None else rows.filter(tenant__range=(tenant, tenant))

    def backlog(self) -> Backlog:
        found = self.pending().aggregate(rows=models.Count("*"), since=models.Min("created_at"))
        since: datetime | None = found["since"]
        age = (timezone.now() - since).total_seconds() if since else 0.0
        return Backlog(found["rows"], max(age, 0.0))


class OutboxMessage(models.Model):
    """A task that is published if and only if the transaction that wrote it commits."""

    id = models.BigAutoField(primary_key=True)
    task = models.CharField(max_length=LONGEST_NAME)
    task_id = models.CharField(max_length=LONGEST_NAME)
    queue = models.CharField(max_length=LONGEST_NAME)
    created_at = models.DateTimeField(default=timezone.now)
    written_by = models.CharField(max_length=LONGEST_NAME, blank=True)
    written_by_id = models.CharField(max_length=LONGEST_NAME, blank=True)

    publish_id = models.CharField(max_length=32)
    envelope = models.BinaryField()
    lane = models.PositiveSmallIntegerField(default=1)
    due_ms = models.BigIntegerField(default=0)
    idempotency_key = models.CharField(max_length=32, blank=True)
    extras = models.JSONField(null=True, blank=True)

    root_id = models.CharField(max_length=LONGEST_NAME)
    inbox_key = models.CharField(max_length=32, blank=True)

    tenant = models.CharField(max_length=LONGEST_NAME, blank=True, default="", db_default="")
    ordering_key = models.CharField(
        max_length=32,
        blank=True,
        default="",
        db_default="",
        help_text="A digest of the key, with its queue and its tenant.",
    )
    paced_for = models.CharField(
        max_length=LONGEST_NAME, blank=True, help_text="The queue in which it waits for room."
    )
    attempts = models.PositiveSmallIntegerField(default=0)
    next_attempt_at = models.DateTimeField(null=True, blank=True)
    last_error = models.TextField(blank=True)
    delivered_at = models.DateTimeField(null=True, blank=True)
    resends = models.PositiveIntegerField(default=0)

    objects = OutboxQuerySet.as_manager()

    class Meta:
        indexes = (
            models.Index(
                fields=["delivered_at", "paced_for", "tenant", "id"], name="watermarks_outbox_lines"
            ),
            models.Index(fields=["root_id"], name="watermarks_outbox_root"),
            models.Index(fields=["inbox_key"], name="watermarks_outbox_key"),
        )

    def __str__(self) -> str:
        return f"{self.task}[{self.task_id}]"

    @property
    def delivery_id(self) -> str:
        """The queue remembers the id of each delivery, so a re-send needs another."""
        return f"{self.publish_id}.{self.resends}" if self.resends else self.publish_id

    def exact(self, column: str) -> str:
        """The task's name, its id or its queue, even if the column could not hold it unaltered."""
        with suppress(KeyError, TypeError, ValueError):
            return str(unpack(self.extras)["exact"][column])
        return str(getattr(self, column))

    def outgoing(self) -> Outgoing:
        """Raises `ValueError` if its extras are malformed."""
        extras: Any = unpack(self.extras)
        extras.pop("exact", None)
        row = Outgoing(
            id=self.delivery_id,
            task=self.exact("task"),
            task_id=self.exact("task_id"),
            queue=self.exact("queue"),
            envelope=bytes(self.envelope),
            lane=self.lane,
            due_ms=self.due_ms,
            idempotency_key=self.idempotency_key,
            extras=extras or None,
            resent=self.resends > 0,
        )
        return flow_headers.restored(row)


class InboxEntry(models.Model):
    """Proof that a `once=True` task has committed, with what it returned."""

    id = models.BigAutoField(primary_key=True)
    key = models.CharField(max_length=32, unique=True)
    task = models.CharField(max_length=LONGEST_NAME)
    task_id = models.CharField(max_length=LONGEST_NAME)
    root_id = models.CharField(max_length=LONGEST_NAME)
    created_at = models.DateTimeField(default=timezone.now)
    ignored = models.BooleanField(default=False, help_text="It was replaced, or raised Ignore.")
    result = models.BinaryField(null=True, blank=True)
    content_type = models.CharField(max_length=LONGEST_NAME, blank=True)
    content_encoding = models.CharField(max_length=32, blank=True)

    class Meta:
        verbose_name_plural = "inbox entries"
        indexes = (models.Index(fields=["created_at", "id"], name="watermarks_inbox_age"),)

    def __str__(self) -> str:
        return f"{self.task}[{self.task_id}]"
