"""Records that a relay is running, and what holds it up, for the admin to show.

Rows cannot tell: one that waits for room, or behind a broker that hangs, looks the same whether or
not a relay is trying.
"""

from __future__ import annotations

import math
import os
import socket
import time
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

from django import db
from django.db import models
from django.utils import timezone

from django_celery_watermarks.text import LONGEST_NAME, storable, storable_name

_EVERY_SECONDS = 10.0
# Long enough for a step in which every call to the broker times out.
_SILENT_FOR = timedelta(seconds=60)
_LONGEST_FAULT = 1_000


class RelayHeartbeat(models.Model):
    """One relay of the database that this row is in."""

    id = models.CharField(max_length=32, primary_key=True)
    name = models.CharField(max_length=LONGEST_NAME)
    seen_at = models.DateTimeField()
    fault = models.TextField(blank=True, help_text="Why it can deliver nothing for now.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


def running(alias: str) -> list[RelayHeartbeat]:
    """The relays that have been heard from lately, the latest first."""
    recent = RelayHeartbeat.objects.using(alias).filter(seen_at__gt=timezone.now() - _SILENT_FOR)
    return list(recent.order_by("-seen_at"))


class Heartbeat:
    """A relay's own row. A failure to write it must not stop the relay, so none is raised."""

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._rows = RelayHeartbeat.objects.using(alias)
        self._id = uuid4().hex
        self._fault = ""
        self._next_at = -math.inf

    def beat(self, fault: Exception | None = None) -> None:
        """Writes only if it is time, or if the relay has just become held up or free."""
        if time.monotonic() < self._next_at and bool(fault) == bool(self._fault):
            return
        self._next_at = time.monotonic() + _EVERY_SECONDS
        why = f"{type(fault).__name__}: {fault}"[:_LONGEST_FAULT] if fault else ""
        self._fault, now = storable(why, self._alias), timezone.now()
        with suppress(db.Error):
            if not self._rows.filter(pk=self._id).update(seen_at=now, fault=self._fault):
                name = storable_name(f"{socket.gethostname()}:{os.getpid()}", self._alias)
                self._rows.create(pk=self._id, name=name, seen_at=now, fault=self._fault)
                self._rows.filter(seen_at__lte=now - _SILENT_FOR).delete()

    def stop(self) -> None:
        with suppress(db.Error):
            self._rows.filter(pk=self._id).delete()
