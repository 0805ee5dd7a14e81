"""The threads that work for all of a process's event loops. Each starts when it is first needed."""

from __future__ import annotations

import heapq
import itertools
import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic

from celery_watermarks.outbox import storage

logger = logging.getLogger("celery_watermarks")

Work = Callable[[], object]

# Work that only computes goes faster on one thread than on several that take turns at the GIL. So
# a pool adds a thread if it has begun fewer than so many pieces in so many seconds, and otherwise
# lets one go.
_BRISK_PIECES, _BRISK_SECONDS = 12, 0.025
_FEWEST_TO_TIDY = 1_000
_LONGEST_SLEEP = 3600.0


def _do(work: Work) -> None:
    try:
        work()
    except Exception:
        logger.exception("An async send's thread met an unexpected error.")


class Timer:
    """One thread that does work at given times. That work must not block."""

    def __init__(self) -> None:
        self._start_empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_empty)

    def _start_empty(self) -> None:
        self._changed = threading.Condition()
        self._heap: list[tuple[float, int, list[Work]]] = []
        self._numbers = itertools.count()
        self._tidy_at = _FEWEST_TO_TIDY
        self._has_thread = False

    def call_at(self, moment: float, work: Work) -> Work:
        """Returns what calls it off, unless it has begun."""
        entry = (moment, next(self._numbers), [work])
        with self._changed:
            if len(self._heap) >= self._tidy_at:
                self._heap = sorted(one for one in self._heap if one[2])
                self._tidy_at = max(2 * len(self._heap), _FEWEST_TO_TIDY)
            heapq.heappush(self._heap, entry)
            if not self._has_thread:
                threading.Thread(target=self._serve, name="watermarks-timer", daemon=True).start()
                self._has_thread = True
            if self._heap[0] is entry:
                self._changed.notify()
        return entry[2].clear

    def _serve(self) -> None:
        while True:
            _do(self._next_due())

    def _next_due(self) -> Work:
        with self._changed:
            while True:
                # Waking for work that was called off would only take the GIL from another thread.
                while self._heap and not self._heap[0][2]:
                    heapq.heappop(self._heap)
                left = self._heap[0][0] - monotonic() if self._heap else _LONGEST_SLEEP
                if left > 0:
                    self._changed.wait(min(left, _LONGEST_SLEEP))
                    continue
                for work in heapq.heappop(self._heap)[2][:]:
                    return work


class Pool:
    """Up to `most` threads, which take work in the order in which it came."""

    def __init__(self, name: str, most: int, *, mostly_computes: bool) -> None:
        self._name = name
        self._most = most
        self._mostly_computes = mostly_computes
        self._start_empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_empty)

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._backlog: deque[Work] = deque()
        self._idle: list[threading.Lock] = []
        """A lock for each idle thread, which waits for its release."""
        self._busy = self._begun = 0
        self._is_watched = self._has_too_many = False

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def put(self, work: Work) -> None:
        with self._lock:
            if not (self._busy and self._mostly_computes):
                self._add_thread()
            elif not self._is_watched:
                self._watch()
            self._backlog.append(work)

    def _add_thread(self) -> None:
        if self._busy >= self._most:
            return
        if self._idle:
            self._idle.pop().release()
        else:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        self._busy += 1

    def _watch(self) -> None:
        begun = self._begun

        def check() -> None:
            with self._lock:
                self._is_watched = False
                if self._backlog:
                    self._watch()
                    is_brisk = self._begun - begun >= _BRISK_PIECES
                    self._has_too_many = is_brisk and self._busy > 1
                    if not is_brisk:
                        self._add_thread()

        timer.call_at(monotonic() + _BRISK_SECONDS, check)
        self._is_watched = True

    def _serve(self) -> None:
        called = threading.Lock()
        called.acquire()
        while True:
            while not self._has_too_many and self._work_once():
                pass
            # A signal handler may have used the database, and no request's end will close that.
            if outbox := storage.current():
                _do(outbox.release_connections)
            with self._lock:
                is_let_go, self._has_too_many = self._has_too_many and self._busy > 1, False
                if self._backlog and not is_let_go:
                    continue
                self._busy -= 1
                self._idle.append(called)
            called.acquire()

    def _work_once(self) -> bool:
        try:
            work = self._backlog.popleft()
        except IndexError:
            return False
        self._begun += 1
        _do(work)
        return True


timer = Timer()

for_tasks = Pool("watermarks-task", 4, mostly_computes=True)
"""Builds single tasks, which runs the user's routers and handlers. It may wait for the broker."""

for_workflows = Pool("watermarks-workflow", 4, mostly_computes=True)
"""Does what may wait for the result backend, so that a frozen one holds up no single task."""

for_pipelines = Pool("watermarks-pipeline", 32, mostly_computes=False)
"""Makes the round trips. It needs one thread for each master that is in use at the moment."""
