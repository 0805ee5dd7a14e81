"""Reads an iterable of either kind a little ahead, without blocking the event loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Iterable, Iterator
from functools import partial
from time import monotonic
from typing import Generic, TypeVar

from celery_watermarks.aio import jobs

T = TypeVar("T")

_MOST_AHEAD = 100
# A thread reads a plain iterable for this long before it hands over what it has.
_SECONDS_OF_ONE_READ = 0.01


class Reader(Generic[T]):
    """An `async with` block, during which one task reads the iterable from its item `skip` on."""

    def __init__(self, items: Iterable[T] | AsyncIterable[T], skip: int) -> None:
        self._items = items
        self._to_skip = skip
        self._ahead: deque[T] = deque()
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()

    async def __aenter__(self) -> Reader[T]:
        self._task = asyncio.ensure_future(self._read())
        self._task.add_done_callback(self._note_end)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def take(self, most: int = _MOST_AHEAD, seconds: float | None = None) -> list[T] | None:
        """The next items: none at the end, and None if so many seconds have brought nothing.

        It raises the iterable's error once the items before that have been taken.
        """
        if not (self._ahead or self._task.done()):
            self._has_news.clear()
            loop = asyncio.get_running_loop()
            alarm = None if seconds is None else loop.call_later(seconds, self._has_news.set)
            try:
                await self._has_news.wait()
            finally:
                if alarm:
                    alarm.cancel()
        if self._ahead:
            self._has_room.set()
            return [self._ahead.popleft() for _ in range(min(most, len(self._ahead)))]
        if not self._task.done():
            return None
        self._task.result()
        return []

    def _note_end(self, task: asyncio.Future[None]) -> None:
        self._has_news.set()
        if not task.cancelled():
            # Or asyncio would log an error that the reader was too far behind to meet.
            task.exception()

    async def _read(self) -> None:
        if isinstance(self._items, AsyncIterable):
            async for item in self._items:
                await self._offer([item])
            return
        iterator = await jobs.in_callers_thread(partial(iter, self._items))
        has_more = True
        while has_more:
            some: list[T] = []
            try:
                has_more = await jobs.in_callers_thread(partial(_read_some, iterator, some))
            except Exception:
                await self._offer(some)
                raise
            await self._offer(some)

    async def _offer(self, items: list[T]) -> None:
        skipped = min(self._to_skip, len(items))
        self._to_skip -= skipped
        if skipped == len(items):
            # An async iterable need never await, and would then keep the loop to itself.
            await asyncio.sleep(0)
            return
        self._ahead.extend(items[skipped:])
        self._has_news.set()
        while len(self._ahead) >= _MOST_AHEAD:
            self._has_room.clear()
            await self._has_room.wait()


def _read_some(iterator: Iterator[T], into: list[T]) -> bool:
    """Returns false at the end."""
    until = monotonic() + _SECONDS_OF_ONE_READ
    for item in iterator:
        into.append(item)
        if len(into) >= _MOST_AHEAD or monotonic() >= until:
            return True
    return False
