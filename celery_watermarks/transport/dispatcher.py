"""Drives one connection's consumers, from Kombu's event loop or from `drain_events`.

It delivers one message a step. On the solo pool a delivery runs the whole task, and Celery needs
a turn in between to acknowledge it, answer remote control and notice a shutdown.
"""

from __future__ import annotations

import math
import os
import selectors
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple, Protocol

from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.store import Store
from celery_watermarks.store.subscriber import Push, Subscriber
from celery_watermarks.transport.bell import Bell

_PUSHES_PER_POLL = 100
# A signal does not end the hub's poll, so this is how late a worker may notice a shutdown.
_LONGEST_POLL = 0.5


class Source(Protocol):
    def ready_at(self) -> float:
        """The monotonic time from which `step` has something to do."""

    def recheck_at(self) -> float:
        """When the caller's loop must get a turn, though nothing has woken it."""

    def step(self) -> bool:
        """Returns whether it delivered a message."""


class Listener(NamedTuple):
    name: bytes
    is_broadcast: bool
    """A broadcast is a delivery, and has a pattern for its name. Otherwise it is a wake-up."""
    callback: Callable[[Push], bool | None]


class Dispatcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pid = os.getpid()
        self._sources: deque[Source] = deque()
        self._listeners: dict[bytes, list[Listener]] = {}
        self._broadcasts: deque[tuple[Listener, Push]] = deque()
        self._subscriber: Subscriber | None = None
        self._may_have_pushes = False
        self._bell: Bell | None = None
        self._hub: Any = None
        self._timer_at = math.inf
        self._stepping_thread = 0

    @property
    def inherited(self) -> bool:
        """In a forked child, whose sockets and leases are its parent's."""
        return self._pid != os.getpid()

    def add(self, source: Source) -> None:
        if source not in self._sources:
            self._sources.append(source)
        self.nudge()

    def remove(self, source: Source) -> None:
        with suppress(ValueError):
            self._sources.remove(source)

    def listen(self, listener: Listener) -> None:
        if listener.name not in self._listeners:
            self._subscribe(listener)
        self._listeners.setdefault(listener.name, []).append(listener)
        self._may_have_pushes = True
        self.nudge()

    def unlisten(self, listener: Listener) -> None:
        remaining = [other for other in self._listeners.pop(listener.name, ()) if other != listener]
        if remaining:
            self._listeners[listener.name] = remaining
        elif self._subscriber and not self.inherited:
            with suppress(StoreUnavailable):
                self._subscriber.unsubscribe(listener.name, pattern=listener.is_broadcast)

    def nudge(self) -> None:
        """A source may have become ready. The thread that steps will see that by itself."""
        if self._bell and threading.get_ident() != self._stepping_thread:
            self._bell.ring()

    def drain(self, timeout: float | None) -> None:
        deadline = math.inf if timeout is None else monotonic() + timeout
        bell = self._bell = self._bell or Bell()
        self._stepping_thread = threading.get_ident()
        while True:
            self._may_have_pushes = True
            if self._step():
                return
            bell.silence()
            now, ready_at = monotonic(), self._ready_at()
            deadline = min([deadline, *(source.recheck_at() for source in self._sources)])
            if now >= deadline and ready_at > now:
                raise TimeoutError
            if (wake_at := min(ready_at, deadline)) > now:
                with selectors.DefaultSelector() as selector:
                    selector.register(bell.fileno(), selectors.EVENT_READ)
                    if self._subscriber and self._listeners:
                        selector.register(self._subscriber.fileno(), selectors.EVENT_READ)
                    selector.select(min(wake_at - now, 60))

    def attach(self, hub: Any) -> None:
        self._hub, self._stepping_thread = hub, threading.get_ident()
        self._bell = self._bell or Bell()
        hub.add_reader(self._bell.fileno(), self._on_bell)
        if self._subscriber:
            hub.add_reader(self._subscriber.fileno(), self._on_push)
        hub.on_tick.add(self._before_poll)

    def detach(self) -> None:
        if self._hub and not self.inherited:
            self._hub.on_tick.discard(self._before_poll)
            self._stop_watching(self._bell, self._on_bell)
            self._stop_watching(self._subscriber, self._on_push)
        self._hub = None

    def close(self) -> None:
        self.detach()
        for resource in (self._bell, self._subscriber):
            if resource:
                resource.close()
        self._bell = self._subscriber = None
        self._listeners.clear()
        self._broadcasts.clear()

    def _subscribe(self, listener: Listener) -> None:
        if self._subscriber:
            try:
                self._subscriber.subscribe(listener.name, pattern=listener.is_broadcast)
                return
            except StoreUnavailable:
                # With nobody listening nothing was missed, so a new connection is as good.
                if self._listeners:
                    raise
                self._drop_subscriber()
        self._subscriber = self._store.subscriber()
        if self._hub:
            self._hub.add_reader(self._subscriber.fileno(), self._on_push)
        self._subscriber.subscribe(listener.name, pattern=listener.is_broadcast)

    def _drop_subscriber(self) -> None:
        if self._hub:
            self._stop_watching(self._subscriber, self._on_push)
        self._subscriber = None

    def _stop_watching(self, watched: Bell | Subscriber | None, callback: Any) -> None:
        # A closed socket's number may belong to something else by now.
        if watched and (self._hub.readers.get(watched.fileno()) or (None,))[0] == callback:
            self._hub.remove(watched.fileno())

    def _ready_at(self) -> float:
        if self._broadcasts or (self._may_have_pushes and self._subscriber):
            return 0
        ready_at = self._subscriber.check_at if self._subscriber else math.inf
        for source in self._sources:
            ready_at = min(ready_at, source.ready_at())
        return ready_at

    def _step(self) -> bool:
        if self._subscriber and not self._broadcasts:
            self._read_pushes(self._subscriber)
        while self._broadcasts:
            listener, push = self._broadcasts.popleft()
            if listener in self._listeners.get(listener.name, ()) and listener.callback(push):
                return True
        for _ in range(len(self._sources)):
            self._sources.rotate(-1)
            if self._sources and self._sources[-1].step():
                return True
        return False

    def _read_pushes(self, subscriber: Subscriber) -> None:
        if not self._may_have_pushes and monotonic() < subscriber.check_at:
            return
        try:
            pushes = subscriber.poll(_PUSHES_PER_POLL)
        except StoreUnavailable:
            if self._listeners:
                raise
            self._drop_subscriber()
            return
        self._may_have_pushes = len(pushes) >= _PUSHES_PER_POLL
        for push in pushes:
            for listener in self._listeners.get(push.subscription, ()):
                if listener.is_broadcast:
                    self._broadcasts.append((listener, push))
                else:
                    listener.callback(push)

    def _on_push(self) -> None:
        self._may_have_pushes = True
        self._step()

    def _on_bell(self) -> None:
        if not self._step() and self._bell:
            self._bell.silence()

    def _before_poll(self) -> None:
        """The hub has already chosen its timeout, so only the bell can cut it short."""
        if not self._bell:
            return
        now, wake_at = monotonic(), self._ready_at()
        if wake_at <= now:
            self._bell.ring()
            return
        wake_at = min(wake_at, now + _LONGEST_POLL)
        for source in self._sources:
            wake_at = min(wake_at, source.recheck_at())
        if self._timer_at <= now:
            self._timer_at = math.inf
        if wake_at < self._timer_at - 0.001:
            self._timer_at = wake_at
            # The timer has nothing to do but end the poll, after which this method runs again.
            self._hub.call_later(self._timer_at - now, bool)
            self._bell.ring()
        elif self._bell.ringing:
            self._bell.silence()
