"""A connection on which Redis calls us: wake-ups for queues, and broadcasts."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import redis

from celery_watermarks.store.server import Endpoint

PING_SECONDS = 15.0


class Push(NamedTuple):
    subscription: bytes
    """The channel, or the pattern, that was subscribed to."""
    channel: bytes
    data: bytes


class Subscriber:
    """It never reconnects by itself: it would miss wake-ups, so its owner must start over."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        try:
            self._connection = endpoint.connect()
        except redis.RedisError as error:
            raise endpoint.translate(error) from error
        self._early: list[Push] = []
        self._pinged = False
        self.check_at = time.monotonic() + PING_SECONDS
        self.closed = False
        self._fileno: int = self._connection._sock.fileno()

    def fileno(self) -> int:
        return self._fileno

    def subscribe(self, name: bytes, *, pattern: bool = False) -> None:
        """Returns once Redis has confirmed, so that nothing sent afterwards is missed."""
        verb = b"psubscribe" if pattern else b"subscribe"
        with self._failing_for_good():
            self._connection.send_command(verb, name, check_health=False)
            while self._read()[:2] != [verb, name]:
                pass

    def unsubscribe(self, name: bytes, *, pattern: bool = False) -> None:
        with self._failing_for_good():
            verb = b"punsubscribe" if pattern else b"unsubscribe"
            self._connection.send_command(verb, name, check_health=False)

    def poll(self, most: int) -> list[Push]:
        """What has arrived, without waiting. If there are `most`, more may follow."""
        with self._failing_for_good():
            while len(self._early) < most and self._connection.can_read(0):
                self._read()
            # A half-open connection is silent, just like an idle one.
            if time.monotonic() >= self.check_at:
                if self._pinged:
                    raise redis.TimeoutError(f"No answer to PING in {PING_SECONDS:.0f} s.")
                self._connection.send_command("PING", check_health=False)
                self._pinged, self.check_at = True, time.monotonic() + PING_SECONDS
        pushes, self._early = self._early, []
        return pushes

    def close(self) -> None:
        self.closed = True
        self._connection.disconnect()

    def _read(self) -> list[bytes]:
        reply = self._connection.read_response()
        self._pinged = False
        if not isinstance(reply, list):
            return []
        if reply[0] == b"message":
            self._early.append(Push(reply[1], reply[1], reply[2]))
        elif reply[0] == b"pmessage":
            self._early.append(Push(*reply[1:]))
        return reply

    @contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        if self.closed:
            raise self._endpoint.unavailable("the subscription was lost.")
        try:
            yield
        except redis.RedisError as error:
            self.close()
            raise self._endpoint.translate(error) from error
