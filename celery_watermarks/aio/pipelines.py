"""Gathers the sends that are under way into shared round trips.

A master has one round trip at a time. What comes meanwhile makes up the next, so a lone send waits
for nothing, and a round trip carries more the further away Redis is.
"""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from collections.abc import Awaitable, Hashable
from functools import partial
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from celery_watermarks.aio import jobs, threads
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.store.redis.pipelining import Steps, copy_of, run_together
from celery_watermarks.store.redis.send_clock import SendClock
from celery_watermarks.transport.link import Link

T = TypeVar("T")

_MOST_IN_A_ROUND = 200
# A nearby Redis answers before the next send is built, so each would go alone, and wake two threads
# and the loop. While more are about to be built, a round trip waits for so many, for so long.
_WORTH_A_ROUND, _LONGEST_LINGER = 50, 0.03


class _Request:
    __slots__ = ("steps", "waiting")

    def __init__(self, steps: Steps[Any], job: jobs.Job) -> None:
        self.steps = steps
        self.waiting = [job]
        """Emptied by whoever answers first: the pipeline, or the timer."""

    def answer(self, outcome: Any) -> None:
        try:
            job = self.waiting.pop()
        except IndexError:
            return
        if isinstance(outcome, Exception):
            job.resume(None, outcome)
        else:
            job.resume(outcome)


class _Pipeline:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: deque[_Request] = deque()
        self._is_running = False
        self._stop_lingering: threads.Work | None = None

    def add(self, link: Link, request: _Request) -> None:
        with self._lock:
            self._requests.append(request)
            try:
                if not (self._is_running or self._lingers(link)):
                    self._start(link)
                return
            except RuntimeError as error:
                # The process can start no thread, so nothing would ever answer.
                self._requests.pop()
                failure = error
        request.answer(failure)

    def _lingers(self, link: Link) -> bool:
        if len(self._requests) >= _WORTH_A_ROUND or not threads.for_tasks.has_backlog:
            return False
        if not self._stop_lingering:
            start = partial(self._start_at_last, link)
            self._stop_lingering = threads.timer.call_at(monotonic() + _LONGEST_LINGER, start)
        return True

    def _start_at_last(self, link: Link) -> None:
        with self._lock:
            self._start(link)

    def _start(self, link: Link) -> None:
        if self._stop_lingering:
            self._stop_lingering()
            self._stop_lingering = None
        if not self._is_running:
            threads.for_pipelines.put(partial(self._run, link))
            self._is_running = True

    def _run(self, link: Link) -> None:
        while True:
            self._make_round_trip(link)
            with self._lock:
                if not self._requests or self._lingers(link):
                    self._is_running = False
                    return

    def _make_round_trip(self, link: Link) -> None:
        if not (requests := self._take(_MOST_IN_A_ROUND)):
            return
        try:
            with SendClock(StoreUnavailable):
                # Room that this process has made must count.
                if link.keeper.unsent:
                    link.keeper.flush()
                outcomes = run_together(link.store.session.server, [r.steps for r in requests])
        except Exception as error:
            outcomes = [copy_of(error) for _ in requests]
        if all(isinstance(outcome, StoreUnavailable) for outcome in outcomes):
            # Those behind have waited for this Redis too, and their time is running.
            behind = self._take(len(self._requests))
            requests, outcomes = (
                requests + behind,
                outcomes + [copy_of(outcomes[0]) for _ in behind],
            )
        for request, outcome in zip(requests, outcomes, strict=True):
            request.answer(outcome)

    def _take(self, most: int) -> list[_Request]:
        wanted: list[_Request] = []
        while self._requests and len(wanted) < most:
            request = self._requests.popleft()
            for job in request.waiting[:]:
                if job.is_cancelled:
                    request.answer(jobs.Cancelled())
                else:
                    wanted.append(request)
        return wanted


_pipelines: WeakKeyDictionary[Link, dict[Hashable, _Pipeline]] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pipelines.clear)


def run(link: Link, name: Hashable, steps: Steps[T], give_up_at: float = math.inf) -> Awaitable[T]:
    """For a job. It goes on in the pipeline's thread, which it must not block."""
    of_link = _pipelines.get(link) or _pipelines.setdefault(link, {})
    pipeline = of_link.get(name) or of_link.setdefault(name, _Pipeline())

    def hand_over(job: jobs.Job) -> None:
        request = _Request(steps, job)
        if give_up_at < math.inf:
            silence = link.options.store.endpoint.unavailable("it has not answered.")
            threads.timer.call_at(give_up_at, partial(request.answer, silence))
        pipeline.add(link, request)

    return jobs.suspend(hand_over)
