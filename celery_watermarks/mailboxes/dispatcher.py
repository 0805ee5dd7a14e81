"""The loop that moves a source's envelopes into queues, in order, as fast as they take them.

The lease only saves work. A dispatcher that has lost it without knowing enqueues nothing twice,
and nothing out of order, since each one enqueues an envelope only after all before it.
"""

from __future__ import annotations

import logging
import math
import os
import random
import secrets
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from celery_watermarks import apps
from celery_watermarks.errors import QueueSaturated, WatermarksError
from celery_watermarks.mailboxes.enqueueing import Enqueuer
from celery_watermarks.mailboxes.envelope import Envelope
from celery_watermarks.mailboxes.mailbox import Mailbox
from celery_watermarks.mailboxes.source import Source
from celery_watermarks.store.mailboxes.sweeping import SWEEP_SECONDS, sweep_if_due

logger = logging.getLogger("celery_watermarks")

_PULLED_AT_ONCE = 50
_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 1.0
# Stalls belong to one episode until the source is drained, or none has come for this long.
_EPISODE_GAP = 60.0

# A send takes locks of Celery's. A pool child that was forked meanwhile would find them held.
_no_fork = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_no_fork.release
    )


class Dispatcher:
    def __init__(self, source: Source, enqueuer: Enqueuer, stop: threading.Event) -> None:
        self._source = source
        # Any source's dead letters are replayed into the mailbox of its name.
        self._replayed = None if isinstance(source, Mailbox) else Mailbox(enqueuer.app, source.name)
        self._enqueuer = enqueuer
        self._stop = stop
        self._store = apps.link_of(enqueuer.app).store
        self._lease_seconds = self._store.settings.lease_seconds
        self._longest_pause = min(_LONGEST_PAUSE, self._lease_seconds / 3)
        self._pause = _SHORTEST_PAUSE
        self._token = secrets.token_hex(12)
        self._is_active = False
        self._renew_at = self._sweep_at = self._stalled_at = -math.inf
        self._last_failure = ""
        self.outcomes: Counter[str] = Counter(enqueued=0, answered=0, buried=0)

    def run(self, until_empty: bool) -> None:
        try:
            while not self._stop.is_set():
                try:
                    if self._take_turn(0 if until_empty else self._longest_pause) and until_empty:
                        return
                    self._last_failure = ""
                except Exception as error:
                    if until_empty:
                        raise
                    self._report(error)
                    self._back_off()
        finally:
            if self._is_active:
                # If Redis is down, the lease lapses by itself.
                with suppress(WatermarksError):
                    self._enqueuer.dispatch.release_lease(self._token)

    def _take_turn(self, wait: float) -> bool:
        """Returns whether the source was found empty."""
        if not self._holds_lease():
            self._stop.wait(self._longest_pause)
            return False
        if monotonic() >= self._sweep_at:
            self._sweep_at = monotonic() + SWEEP_SECONDS
            sweep_if_due(self._store)
        source: Source
        if self._replayed and (replayed := self._replayed.pull(_PULLED_AT_ONCE)):
            source, envelopes = self._replayed, replayed
        else:
            source, envelopes = self._source, list(self._source.pull(_PULLED_AT_ONCE, wait))
        try:
            self._dispatch(source, envelopes)
        except QueueSaturated as refusal:
            self._stall(refusal)
        if not envelopes:
            self._stalled_at = -math.inf
        return not envelopes

    def _dispatch(self, source: Source, envelopes: Sequence[Envelope]) -> None:
        done = None
        try:
            for envelope in envelopes:
                if self._stop.is_set() or not self._holds_lease():
                    return
                with _no_fork:
                    self.outcomes[self._enqueuer.enqueue(envelope)] += 1
                done, self._pause = envelope, _SHORTEST_PAUSE
        finally:
            if done:
                source.ack_up_to(done.cursor)

    def _holds_lease(self) -> bool:
        if (asked_at := monotonic()) < self._renew_at:
            return True
        held = self._enqueuer.dispatch.hold_lease(self._token, self._lease_seconds)
        if held != self._is_active:
            news = "This process is now" if held else "Another process has become"
            logger.info("%s the dispatcher of %r.", news, self._source.name)
        self._is_active = held
        self._renew_at = asked_at + self._lease_seconds / 3 if held else -math.inf
        return held

    def _stall(self, refusal: QueueSaturated) -> None:
        if monotonic() > self._stalled_at + _EPISODE_GAP:
            logger.warning(
                "Ingress of %r has stalled: queue %r is saturated at depth %d. Envelopes wait, in "
                "order, until it has room.",
                self._source.name,
                refusal.queue,
                refusal.depth,
            )
        self._stalled_at = monotonic()
        self._enqueuer.dispatch.count_stall()
        self._back_off()

    def _report(self, error: Exception) -> None:
        if repr(error) != self._last_failure:
            logger.error(
                "Ingress of %r cannot go on for now, and will keep trying: %s",
                self._source.name,
                error,
                exc_info=not isinstance(error, WatermarksError),
            )
        self._last_failure = repr(error)

    def _back_off(self) -> None:
        self._stop.wait(random.uniform(self._pause / 2, self._pause))
        self._pause = min(self._pause * 2, self._longest_pause)
