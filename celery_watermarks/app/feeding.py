"""Sends any number of tasks through a bounded queue."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import timedelta
from itertools import islice
from time import monotonic
from typing import Any

from celery import Celery
from celery.canvas import Signature

from celery_watermarks import apps, values
from celery_watermarks.admission import Load, room_for_paced
from celery_watermarks.compat import patches
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.limits import Limits
from celery_watermarks.producer import context, groups, result_cleanup
from celery_watermarks.records import Admission
from celery_watermarks.transport.batch import Batch

_MOST_MESSAGES = 500
_MOST_BYTES = 1_000_000
_LONGEST_HOLD = 0.1
_LIMITS_KEPT_SECONDS = 5.0


def feed(
    signatures: Iterable[Signature],
    *,
    progress: Callable[[int], object] | None = None,
    skip: int = 0,
    timeout: float | timedelta | None = 600,
) -> int:
    """Send each signature, staying below the soft mark so that other producers keep their room.

    `progress(count)` is called whenever the first `count` signatures are stored. To resume, feed
    the same ones again with `skip=count`. Raises `QueueSaturated` after `timeout` seconds without
    room. Returns the last count. No result is kept.
    """
    if isinstance(signatures, Signature | str | bytes) or not isinstance(signatures, Iterable):
        values.refuse(
            "feed's first argument", signatures, "an iterable such as (t.s(n) for n in ns)"
        )
    patches.apply()
    patience = math.inf if timeout is None else values.seconds("timeout", timeout)
    feeder = _Feeder(values.count("skip", skip), patience, progress)
    remaining = islice(signatures, feeder.stored, None)
    while True:
        try:
            feeder.add(next(remaining))
        except StopIteration:
            break
        except Exception:
            # The signatures before a bad one have left the iterable, and must not be dropped.
            feeder.store()
            raise
        if feeder.is_due():
            feeder.store()
    feeder.store()
    return feeder.stored


class _Feeder:
    def __init__(
        self, stored: int, patience: float, progress: Callable[[int], object] | None
    ) -> None:
        self.stored = stored
        self._patience = patience
        self._progress = progress
        self._app: Any = None
        self._limits: dict[str, Limits] = {}
        self._limits_read_at = monotonic()
        self._stored_at = -math.inf
        self._start_batch()

    def add(self, signature: Signature) -> None:
        if not isinstance(signature, Signature):
            where = f"Item {self.stored + self._held} of feed's iterable"
            values.refuse(where, signature, "a signature such as task.s(1)")
        app = signature.app
        if app.conf.task_always_eager:
            signature.apply_async()
            self._held += 1
            return
        if app is not self._app:
            apps.link_of(app)
            self._app = app
        # A batch of its own, so that a group that fails halfway leaves none of its members.
        own = Batch(Admission.PACED)
        with groups.leaving_nothing_behind(app, own), context.collecting(app, own):
            signature.apply_async(add_to_parent=False)
        self._batch.absorb(own)
        self._held += 1
        for messages in own.messages.values():
            for message in messages:
                self._messages[message.queue] += 1
                self._bytes += len(message.envelope)

    def is_due(self) -> bool:
        """A batch stays small beside the marks, so that it fits long before the queue is empty."""
        if self._bytes >= _MOST_BYTES or monotonic() >= self._stored_at + _LONGEST_HOLD:
            return True
        for queue, count in self._messages.items():
            room = room_for_paced(self._limits_of(queue), Load(0, 0))
            if count >= min(_MOST_MESSAGES, room.messages / 4) or self._bytes >= room.bytes / 4:
                return True
        return False

    def store(self) -> None:
        batch, held = self._batch, self._held
        self._start_batch()
        if batch.messages:
            with groups.leaving_nothing_behind(self._app, batch):
                groups.commit(self._app, batch)
            result_cleanup.read_confirmations(self._app, len(batch.task_ids))
        self.stored += held
        self._stored_at = monotonic()
        if held and self._progress:
            self._progress(self.stored)

    def _start_batch(self) -> None:
        self._batch = Batch(Admission.PACED, patience=self._patience)
        self._held = self._bytes = 0
        self._messages: Counter[str] = Counter()

    def _limits_of(self, queue: str) -> Limits:
        if monotonic() >= self._limits_read_at + _LIMITS_KEPT_SECONDS:
            self._limits, self._limits_read_at = {}, monotonic()
        if queue not in self._limits:
            self._limits[queue] = _limits_in_force(self._app, queue)
        return self._limits[queue]


def _limits_in_force(app: Celery, queue: str) -> Limits:
    try:
        return apps.marks_of(apps.status_in_redis(app, queue))
    except StoreUnavailable:
        # The smallest batch will do, and storing it has the retries.
        return Limits(soft=1)
