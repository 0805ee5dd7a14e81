"""Keeps relaying, whatever fails, until it is told to stop."""

from __future__ import annotations

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from celery import Celery
from django import db

from celery_watermarks import QueueSaturated
from celery_watermarks.outbox import OutboxPublisher, publisher_for
from django_celery_watermarks import conf, database
from django_celery_watermarks.letters.upkeep import Upkeep
from django_celery_watermarks.relay.batches import PAUSE_WHEN_AWAY, Relay
from django_celery_watermarks.relay.heartbeats import Heartbeat
from django_celery_watermarks.relay.pruning import Pruner
from django_celery_watermarks.relay.waking import Alarm, alarm_for

logger = logging.getLogger("celery_watermarks")

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE_FOR_ROOM = 0.25
_LONGEST_PAUSE_AFTER_FAULT = 2.0
_COMPLAIN_EVERY = 60.0
# Whatever POLL_SECONDS is, the heartbeat must go on.
_LONGEST_WAIT = 30.0


class Service:
    """A thread for each database, so that one that is down does not hold up the others."""

    def __init__(self, app: Celery, aliases: Sequence[str]) -> None:
        # Not an `Event`: setting one takes a lock, which a signal handler must not.
        self._stopping = False
        self._threads = [
            threading.Thread(
                target=_Loop(app, alias, lambda: self._stopping).run,
                name=f"outbox-relay-{alias}",
                daemon=True,
            )
            for alias in aliases
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, seconds: float | None = None) -> None:
        """Lets each finish its batch."""
        self._stopping = True
        for thread in self._threads:
            thread.join(seconds)

    def run(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """In the main thread, until SIGTERM or SIGINT."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        self.start()
        while not self._stopping and is_wanted():
            time.sleep(0.1)
        self.stop()

    def _on_signal(self, *_: Any) -> None:
        self._stopping = True


class _Loop:
    def __init__(self, app: Celery, alias: str, stopping: Callable[[], bool]) -> None:
        self._app = app
        self._alias = alias
        self._stopping = stopping
        self._upkeep = Upkeep(app, alias)
        self._heartbeat = Heartbeat(alias)
        self._pause = _SHORTEST_PAUSE
        self._complained_at = -math.inf

    def run(self) -> None:
        logger.info("Relaying the outbox of database %r.", self._alias)
        database.bypass_pools()
        while not self._stopping():
            try:
                with closing(publisher_for(self._app)) as publisher:
                    self._relay_while_connected(publisher)
            except Exception as error:
                self._sit_out(error, is_expected=isinstance(error, db.Error))
            finally:
                with suppress(db.Error):
                    db.connections[self._alias].close()
        with suppress(db.Error):
            db.connections.close_all()

    def _relay_while_connected(self, publisher: OutboxPublisher) -> None:
        connection = db.connections[self._alias]
        # A project may have turned it off, and would then never see another commit.
        connection.set_autocommit(True)
        driver, alarm = connection.connection, alarm_for(connection)
        relay, pruner = Relay(self._alias, publisher), Pruner(self._app, self._alias)
        self._heartbeat.beat()
        # Django reconnects unasked after a failed rollback, and the alarm would be deaf.
        while not self._stopping() and connection.connection is driver:
            progress = relay.step()
            self._heartbeat.beat(progress.outage)
            # At Redis's maxmemory, moving dead letters out of it is what makes room.
            if isinstance(progress.outage, QueueSaturated) and self._upkeep.step():
                continue
            if progress.outage:
                self._sit_out(progress.outage, is_expected=True)
                continue
            if progress.away:
                self._complain("is held up for some queues", progress.away, is_expected=True)
            elif self._complained_at > -math.inf:
                logger.warning("The relay of database %r works again.", self._alias)
                self._complained_at = -math.inf
            has_more_chores = pruner.step() | self._upkeep.step()
            if progress.moved:
                self._pause = _SHORTEST_PAUSE
            if has_more_chores or progress.mid_round or (progress.more and progress.moved):
                continue
            seconds = conf.options().poll_seconds
            if progress.waits_for_room:
                seconds = self._next_pause(min(seconds, _LONGEST_PAUSE_FOR_ROOM))
            if progress.away:
                seconds = min(seconds, PAUSE_WHEN_AWAY.total_seconds())
            alarm.wait(min(seconds, _LONGEST_WAIT), self._stopping)
        if self._stopping():
            self._heartbeat.stop()

    def _sit_out(self, error: Exception, *, is_expected: bool) -> None:
        self._complain("is held up", error, is_expected=is_expected)
        Alarm(None).wait(self._next_pause(_LONGEST_PAUSE_AFTER_FAULT), self._stopping)

    def _complain(self, state: str, error: Exception, *, is_expected: bool) -> None:
        if time.monotonic() >= self._complained_at + _COMPLAIN_EVERY:
            self._complained_at = time.monotonic()
            logger.error(
                "The relay of database %r %s, and rows wait in their table. %s: %s",
                self._alias,
                state,
                type(error).__name__,
                error,
                exc_info=None if is_expected else error,
            )

    def _next_pause(self, longest: float) -> float:
        self._pause = min(self._pause * 1.5, longest)
        return self._pause
