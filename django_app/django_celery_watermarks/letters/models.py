"""Dead letters, and the jobs that replay or discard them."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db import connections, models, router, transaction
from django.utils import timezone

from celery_watermarks.outbox import lineage_of
from django_celery_watermarks import packets
from django_celery_watermarks.letters import parts, tallies
from django_celery_watermarks.text import LONGEST_NAME, digest, storable, storable_name

_BATCH = 500
_BYTES_A_STATEMENT = 8_000_000


class LetterQuerySet(models.QuerySet["DeadLetter"]):
    """Its ways to add and delete letters keep the tallies right."""

    def bulk_create(self, objs: Iterable[DeadLetter], *_: Any, **__: Any) -> list[DeadLetter]:
        """A letter that the table already has is left out."""
        self._for_write = True
        letters = [letter.fitted(self.db) for letter in objs]
        with transaction.atomic(self.db):
            tallies.lock(self.db, letters)
            unseen = {(letter.letter_id, letter.queue): letter for letter in letters}
            ids = [id for id, _ in unseen]
            for start in range(0, len(ids), _BATCH):
                same = self.filter(letter_id__in=ids[start : start + _BATCH])
                for key in same.values_list("letter_id", "queue"):
                    unseen.pop(key, None)
            new = list(unseen.values())
            self._insert_letters(new)
            tallies.adjust(self.db, new, +1)
        return new

    def _insert_letters(self, letters: list[DeadLetter]) -> None:
        limit, whole = packets.limit_for(self.db, letters), []
        for letter in letters:
            if packets.is_over(limit, self.db, letter):
                self._insert_in_parts(letter)
            else:
                whole.append(letter)
        largest = max((len(letter.envelope) for letter in whole), default=0)
        at_once = min(_BYTES_A_STATEMENT // (largest + 1) + 1, _BATCH)
        super().bulk_create(whole, min(at_once, packets.rows_within(limit, whole)))

    def _insert_in_parts(self, letter: DeadLetter) -> None:
        # A copy, so that the letter is still whole if this is rolled back and tried again.
        first, envelope = copy.copy(letter), bytes(letter.envelope)
        first.envelope = envelope[: parts.PART_BYTES]
        models.Model.save(first, using=self.db, force_insert=True)
        parts.write_rest(self.db, first.pk, envelope)

    def delete(self) -> tuple[int, dict[str, int]]:
        deleted = 0
        while batch := self.delete_some():
            deleted += len(batch)
        return deleted, {self.model._meta.label: deleted} if deleted else {}

    def delete_some(self) -> list[DeadLetter]:
        """Returns those that this call deleted."""
        self._for_write = True
        table = LetterQuerySet(self.model, using=self.db)
        while pks := list(self.values_list("pk", flat=True)[:_BATCH]):
            with transaction.atomic(self.db):
                these = table.filter(pk__in=pks)
                if letters := list(these.locked().only("letter_id", *tallies.COPIED)):
                    tallies.lock(self.db, letters)
                    models.QuerySet.delete(these)
                    parts.LetterPart.objects.using(self.db).filter(letter_pk__in=pks).delete()
                    tallies.adjust(self.db, letters, -1)
                    tallies.drop_empty(self.db, letters)
                    return letters
        return []

    def locked(self) -> LetterQuerySet:
        """For a transaction that has read nothing yet."""
        connection = connections[self.db]
        if connection.vendor == "mysql":
            # InnoDB locks in the order of the index that it searches, and all must lock in one.
            pks = list(self.values_list("pk", flat=True))
            table = LetterQuerySet(self.model, using=self.db)
            return table.filter(pk__in=pks).select_for_update().order_by("pk")
        if not connection.features.has_select_for_update:
            # SQLite waits for its lock only if the transaction begins with a write.
            self.update(starts=models.F("starts"))
        return self.select_for_update().order_by("pk")


class DeadLetter(models.Model):
    """A message that was given up on."""

    id = models.BigAutoField(primary_key=True)
    letter_id = models.CharField(max_length=LONGEST_NAME)
    task = models.CharField(max_length=LONGEST_NAME, blank=True)
    task_id = models.CharField(max_length=LONGEST_NAME, blank=True)
    queue = models.CharField(max_length=LONGEST_NAME)
    reason = models.CharField(max_length=32)
    detail = models.TextField(blank=True)
    exception = models.CharField(max_length=LONGEST_NAME, blank=True)
    traceback = models.TextField(blank=True)
    worker = models.CharField(max_length=LONGEST_NAME, blank=True)
    starts = models.PositiveIntegerField(default=0)
    buried_at = models.DateTimeField(default=timezone.now)
    enqueued_at = models.DateTimeField(null=True, blank=True)
    envelope = models.BinaryField()

    kind = models.CharField(max_length=32, editable=False, help_text="Its tally.")
    exact = models.TextField(blank=True, help_text="JSON of the names that fit no column.")
    searchable = models.TextField(blank=True, help_text="What a search reads, redacted.")
    tenant = models.CharField(
        max_length=LONGEST_NAME, blank=True, null=True, help_text="NULL until it is indexed."
    )
    replaying_to = models.TextField(blank=True, default="")
    root_id = models.CharField(max_length=LONGEST_NAME, blank=True)
    inbox_key = models.CharField(max_length=32, blank=True)

    objects = LetterQuerySet.as_manager()

    class Meta:
        default_permissions = ("view",)
        permissions = (
            ("replay_deadletter", "Can replay dead letter"),
            ("discard_deadletter", "Can discard dead letter"),
        )
        constraints = (
            models.UniqueConstraint(fields=["letter_id", "queue"], name="watermarks_dead_unique"),
        )
        indexes = (
            models.Index(fields=["buried_at", "id"], name="watermarks_dead_age"),
            models.Index(fields=["kind", "buried_at", "id"], name="watermarks_dead_kind"),
            models.Index(fields=["tenant", "buried_at", "id"], name="watermarks_dead_tenant"),
            models.Index(fields=["task_id"], name="watermarks_dead_task_id"),
            models.Index(fields=["root_id"], name="watermarks_dead_root"),
            models.Index(fields=["inbox_key"], name="watermarks_dead_key"),
        )

    def __str__(self) -> str:
        return f"{self.task}[{self.task_id}]: {self.reason}"

    def save(self, *, using: str | None = None, **options: Any) -> None:
        alias = using or router.db_for_write(DeadLetter, instance=self)
        stored = DeadLetter.objects.using(alias).filter(pk=self.pk)
        with transaction.atomic(alias):
            before = list(stored.locked().only(*tallies.COPIED)) if self.pk else []
            tallies.lock(alias, [*before, self.fitted(alias)])
            super().save(using=alias, **options)
            tallies.adjust(alias, [self], +1)
            tallies.adjust(alias, before, -1)
            tallies.drop_empty(alias, before)

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        alias = using or router.db_for_write(DeadLetter, instance=self)
        return DeadLetter.objects.using(alias).filter(pk=self.pk).delete()

    @classmethod
    def of(cls, envelope: bytes, task_id: str, **fields: Any) -> DeadLetter:
        """An unsaved letter that keeps the inbox entries which its replay would need."""
        lineage = lineage_of(envelope, task_id)._asdict()
        return cls(envelope=envelope, task_id=task_id, **lineage, **fields)

    def fitted(self, alias: str) -> DeadLetter:
        """No text may keep a letter out of the table, and its replay needs these two unaltered."""
        needed = {"queue": self.queue, "task_id": self.task_id}
        if altered := {k: text for k, text in needed.items() if storable_name(text, alias) != text}:
            self.exact = json.dumps(altered)
        for name in ("letter_id", "task", "task_id", "queue", "exception", "worker", "root_id"):
            setattr(self, name, storable_name(getattr(self, name), alias))
        for name in ("detail", "traceback", "searchable"):
            setattr(self, name, storable(getattr(self, name), alias))
        self.tenant = self.tenant and storable_name(self.tenant, alias)
        self.kind = digest(self.task, self.exception, self.queue, self.reason)
        return self


class LetterJob(models.Model):
    """A replay or a discard, and its outcome. A relay runs one that is too long for a request.

    A column that an earlier release lacks is optional, since that release may still add rows.
    """

    id = models.BigAutoField(primary_key=True)
    action = models.CharField(max_length=16, help_text="replay or discard")
    criteria = models.JSONField()
    to = models.TextField(blank=True)
    force = models.BooleanField(default=False)
    rate = models.FloatField(null=True, help_text="The most letters a second.")
    wait = models.BooleanField(default=False, db_default=False, help_text="It waits for room.")
    token = models.CharField(
        max_length=32, null=True, unique=True, help_text="Its confirmation's, which makes one job."
    )
    summary = models.JSONField(null=True, help_text="Its letters, as they were confirmed.")
    requested_by = models.CharField(max_length=LONGEST_NAME)
    created_at = models.DateTimeField(default=timezone.now)

    total = models.PositiveBigIntegerField()
    done = models.PositiveBigIntegerField(default=0)
    left = models.JSONField(default=dict, help_text="How many did not go, by cause.")
    in_doubt = models.PositiveIntegerField(default=0, db_default=0)
    full_queues = models.JSONField(null=True, help_text="Those whose letters wait for room.")
    due_at = models.DateTimeField(null=True, help_text="It does nothing before then.")
    last_buried_at = models.DateTimeField(null=True)
    last_id = models.BigIntegerField(default=0)
    held_until = models.DateTimeField(default=timezone.now)
    last_error = models.TextField(blank=True)
    is_stopping = models.BooleanField(default=False)
    finished_at = models.DateTimeField(null=True, db_index=True)

    class Meta:
        verbose_name = "replay or discard"
        verbose_name_plural = "replays and discards"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.action.title()} of {self.total:,} dead letter{'s' * (self.total != 1)}"

    @property
    def dealt_with(self) -> int:
        return int(self.done + sum(self.left.values()))

    @property
    def position(self) -> tuple[datetime, int] | None:
        return (self.last_buried_at, self.last_id) if self.last_buried_at else None


class Queue(tallies.LetterTally):
    """Gives the admin's page of queues an address and permissions. The queues are in Redis."""

    class Meta:
        proxy = True
        default_permissions = ("view",)
        permissions = (
            ("control_queue", "Can pause, resume and override queue"),
            ("view_message", "Can view queued message"),
            ("revoke_message", "Can revoke queued message"),
            ("run_message", "Can run now or release queued message"),
        )
