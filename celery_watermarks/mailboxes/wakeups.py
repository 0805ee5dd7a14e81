"""One thread and one subscription that wake all of a process's async pulls from one broker."""

from __future__ import annotations

import os
import selectors
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep

from celery_watermarks.aio.jobs import Pause
from celery_watermarks.errors import WatermarksError
from celery_watermarks.store.redis.subscriber import Subscriber
from celery_watermarks.transport.consumer.waker import Waker
from celery_watermarks.transport.link import Link

_SLEEP_WHEN_DEAF = 0.25
# A reader that pulls in a loop is back within this, and finds its subscription still there.
_LINGER_SECONDS = 1.0
_PUSHES_AT_ONCE = 100


class Watch:
    """One pull's. Its pause is ended when the mailbox may have something new."""

    def __init__(self) -> None:
        self.pause = Pause()


class _Listener:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.watches: dict[bytes, set[Watch]] = {}
        """By channel."""
        self.waker = Waker()
        self._subscriber: Subscriber | None = None
        self._wanted_at: dict[bytes, float] = {}
        """The channels that it has subscribed to, and when each last had a watch."""

    def serve(self) -> None:
        while True:
            self.waker.silence()
            with _lock:
                wanted = set(self.watches)
                if not (wanted or self._wanted_at):
                    del _listeners[self._link]
                    break
            try:
                self._listen(wanted)
            except WatermarksError:
                # Each pull reads for itself meanwhile, and so hears of an outage.
                self._hang_up()
                self._wake(wanted)
                sleep(_SLEEP_WHEN_DEAF)
        self._hang_up()
        self.waker.close()

    def _listen(self, wanted: set[bytes]) -> None:
        subscriber = self._subscriber = self._subscriber or self._link.store.subscriber()
        for channel in wanted - self._wanted_at.keys():
            subscriber.subscribe(channel)
            # Something may have come before the subscription.
            self._wake([channel])
        self._wanted_at.update(dict.fromkeys(wanted, now := monotonic()))
        for channel, wanted_at in list(self._wanted_at.items()):
            if now > wanted_at + _LINGER_SECONDS:
                subscriber.unsubscribe(channel)
                del self._wanted_at[channel]
        while pushes := subscriber.poll(_PUSHES_AT_ONCE):
            self._wake({push.channel for push in pushes})
        with selectors.DefaultSelector() as selector:
            for source in (subscriber, self.waker):
                selector.register(source.fileno(), selectors.EVENT_READ)
            selector.select(min(max(subscriber.check_at - monotonic(), 0), _LINGER_SECONDS))

    def _wake(self, channels: Iterable[bytes]) -> None:
        with _lock:
            watches = [watch for channel in channels for watch in self.watches.get(channel, ())]
        for watch in watches:
            watch.pause.end()

    def _hang_up(self) -> None:
        if self._subscriber:
            self._subscriber.close()
        self._subscriber, self._wanted_at = None, {}


_listeners: dict[Link, _Listener] = {}
_lock = threading.Lock()


def _start_empty() -> None:
    global _lock
    _lock = threading.Lock()
    _listeners.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_empty)


@contextmanager
def watching(link: Link, queue: str) -> Iterator[Watch]:
    channel, watch = link.store.keys.part(queue, "meta"), Watch()
    with _lock:
        if not (listener := _listeners.get(link)):
            listener = _Listener(link)
            threading.Thread(target=listener.serve, name="watermarks-wakeups", daemon=True).start()
            _listeners[link] = listener
        if channel not in listener.watches:
            listener.waker.ring()
        listener.watches.setdefault(channel, set()).add(watch)
    try:
        yield watch
    finally:
        with _lock:
            listener.watches[channel].discard(watch)
            if not listener.watches[channel]:
                del listener.watches[channel]
