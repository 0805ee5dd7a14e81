"""Sends any number of tasks through a bounded queue."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from celery import Celery
from celery.canvas import Signature

from celery_watermarks import apps, values
from celery_watermarks.admission import Load
from celery_watermarks.app.checkpoints import ResumableFeed
from celery_watermarks.compat import patches
from celery_watermarks.errors import QueueSaturated, StoreUnavailable
from celery_watermarks.producer import context, flows, groups, result_cleanup
from celery_watermarks.records import Admission
from celery_watermarks.transport.batch import Batch
from celery_watermarks.transport.deadlocks import UNWATCHED_SECONDS
from celery_watermarks.transport.pacing import SlowStart, largest_batch

_MOST_BYTES = 1_000_000
LONGEST_HOLD = 0.1
_BRIEF_WAIT = 0.1
_LIMITS_KEPT_SECONDS = 1.0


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

    In a task with `postpone=True` it gives up the task's slot instead of waiting, and resumes by
    itself when the task runs again.
    """
    if isinstance(signatures, Signature | str | bytes) or not isinstance(signatures, Iterable):
        values.refuse(
            "feed's first argument", signatures, "an iterable such as (t.s(n) for n in ns)"
        )
    patches.apply()
    feeder = Feeder(skip, timeout)
    remaining = feeder.skip(iter(signatures))
    while True:
        try:
            feeder.add(next(remaining))
        except StopIteration:
            break
        except Exception:
            # The signatures before a bad one have left the iterable, and must not be dropped.
            _store(feeder, progress)
            raise
        if feeder.is_due():
            _store(feeder, progress)
    _store(feeder, progress)
    return feeder.stored


def _store(feeder: Feeder, progress: Callable[[int], object] | None) -> None:
    """Stores all that is held, in as many steps as the room asks for."""
    with feeder.storing_all():
        while feeder.is_holding:
            before = feeder.stored
            with feeder.storing_some() as batch:
                if batch.messages:
                    groups.commit(feeder.app, batch)
            if progress and feeder.stored > before:
                progress(feeder.stored)


class _Held(NamedTuple):
    """A signature whose messages are built, and not yet stored."""

    batch: Batch
    digest: str
    """Of the feed up to this signature, if the feed is resumable."""


class Feeder:
    """Builds a feed's messages and sizes its batches, which `feed` or `afeed` then stores."""

    def __init__(self, skip: int, timeout: float | timedelta | None) -> None:
        self._patience = math.inf if timeout is None else values.seconds("timeout", timeout)
        self.stored = values.count("skip", skip)
        self._resumable = ResumableFeed.in_this_task(self.stored)
        self.is_resumable = self._resumable is not None
        self._wait_before_postponing = _BRIEF_WAIT
        self.app: Any = None
        self._largest: dict[str, Load] = {}
        self._limits_read_at = monotonic()
        self._stored_at = -math.inf
        self._slow_start = SlowStart()
        self._held: deque[_Held] = deque()
        self._messages: Counter[str] = Counter()
        self._bytes = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def skip(self, signatures: Iterator[Signature]) -> Iterator[Signature]:
        """Returns the signatures that are still to be sent."""
        if not self._resumable:
            return islice(signatures, self.stored, None)
        began = monotonic()
        self.stored = self._resumable.skip_sent(signatures)
        # The next run must skip all of this again, so the longer that took, the more a wait pays.
        self._wait_before_postponing = min(_BRIEF_WAIT + monotonic() - began, UNWATCHED_SECONDS)
        return signatures

    def add(self, signature: Signature) -> None:
        if not isinstance(signature, Signature):
            where = f"Item {self.stored + len(self._held)} of feed's iterable"
            values.refuse(where, signature, "a signature such as task.s(1)")
        digest = self._resumable.digest_with(signature) if self._resumable else ""
        # A batch of its own, so that a group that fails halfway leaves none of its members.
        app, own = signature.app, Batch(Admission.PACED)
        if app.conf.task_always_eager:
            signature.apply_async()
        else:
            if app is not self.app:
                apps.link_of(app)
                self.app = app
            with groups.leaving_nothing_behind(app, own), context.collecting(app, own):
                signature.apply_async(add_to_parent=False)
                for messages in own.messages.values():
                    flows.check_not_behind_sender(messages)
        self._held.append(_Held(own, digest))
        for messages in own.messages.values():
            for message in messages:
                self._messages[message.queue] += 1
                self._bytes += len(message.envelope)

    def is_due(self) -> bool:
        if len(self._held) >= self._slow_start.size or self._bytes >= _MOST_BYTES:
            return True
        for queue, count in self._messages.items():
            largest = self._largest_batch(queue)
            if count >= largest.messages or self._bytes >= largest.bytes:
                return True
        return monotonic() >= self._stored_at + LONGEST_HOLD

    @contextmanager
    def storing_all(self) -> Iterator[None]:
        """For a block that stores all that is held. If it fails, the rest is taken back."""
        try:
            yield
        except Exception:
            if (unsent := _joined(self._held)).messages:
                with groups.leaving_nothing_behind(self.app, unsent):
                    raise
            raise
        self._messages, self._bytes, self._stored_at = Counter(), 0, monotonic()

    @contextmanager
    def storing_some(self) -> Iterator[Batch]:
        """For a block that commits the next batch. If several are refused, the next is smaller.

        Several signatures wait only briefly: one alone may fit where they never would.
        """
        some, resumable = list(islice(self._held, self._slow_start.size)), self._resumable
        batch, count = _joined(some), self.stored + len(some)
        if len(some) > 1:
            batch.patience = min(self._patience, _BRIEF_WAIT)
        elif resumable and resumable.may_postpone():
            batch.patience = min(self._patience, self._wait_before_postponing)
        else:
            batch.patience = self._patience
        try:
            with resumable.storing(count, some[-1].digest) if resumable else nullcontext():
                yield batch
        except QueueSaturated as refusal:
            if len(some) > 1:
                self._slow_start.note_refused()
                return
            if resumable:
                resumable.postpone(refusal)
            raise
        finally:
            # Also if only what follows the store has failed, such as the `task-sent` event.
            for _ in some if batch.committed or not batch.messages else ():
                self._held.popleft()
        self.stored = count
        self._slow_start.note_stored(len(some))
        if batch.messages:
            result_cleanup.read_confirmations(self.app, len(batch.task_ids))

    def _largest_batch(self, queue: str) -> Load:
        if monotonic() >= self._limits_read_at + _LIMITS_KEPT_SECONDS:
            self._largest, self._limits_read_at = {}, monotonic()
        if queue not in self._largest:
            self._largest[queue] = _largest_batch_now(self.app, queue)
        return self._largest[queue]


def _joined(signatures: Iterable[_Held]) -> Batch:
    batch = Batch(Admission.PACED)
    for held in signatures:
        batch.absorb(held.batch)
    return batch


def _largest_batch_now(app: Celery, queue: str) -> Load:
    try:
        status = apps.status_in_redis(app, queue)
    except StoreUnavailable:
        # The smallest batch will do, and storing it has the retries.
        return Load(1, 0)
    return largest_batch(status)
