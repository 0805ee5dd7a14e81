"""`feed`, for an event loop."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial

from celery.canvas import Signature

from celery_watermarks import values
from celery_watermarks.aio import jobs, results, storing, threads
from celery_watermarks.aio.reading import Reader
from celery_watermarks.app.feeding import LONGEST_HOLD, Feeder
from celery_watermarks.compat import async_methods, patches

_POOL = threads.for_workflows


async def afeed(
    signatures: Iterable[Signature] | AsyncIterable[Signature],
    *,
    progress: Callable[[int], object] | None = None,
    skip: int = 0,
    timeout: float | timedelta | None = 600,
) -> int:
    """As `feed`, without blocking the event loop. The iterable and `progress` may be async."""
    is_iterable = isinstance(signatures, Iterable | AsyncIterable)
    if isinstance(signatures, Signature | str | bytes) or not is_iterable:
        values.refuse(
            "afeed's first argument", signatures, "an iterable such as (t.s(n) for n in ns)"
        )
    patches.apply()
    async_methods.sends()
    feeder = Feeder(skip, timeout)
    async with Reader(signatures, skip=0 if feeder.is_resumable else feeder.stored) as reader:
        if feeder.is_resumable:
            await _skip_sent(feeder, reader)
        return await jobs.run(_feed(feeder, reader, progress), _POOL)


async def _skip_sent(feeder: Feeder, reader: Reader[Signature]) -> None:
    loop = asyncio.get_running_loop()

    def read() -> Iterator[Signature]:
        while some := asyncio.run_coroutine_threadsafe(reader.take(1), loop).result():
            yield from some

    await asyncio.to_thread(feeder.skip, read())


async def _feed(
    feeder: Feeder, reader: Reader[Signature], progress: Callable[[int], object] | None
) -> int:
    store = partial(_store, feeder, progress)
    while True:
        try:
            # A source that pauses must not keep what it has given from being sent.
            take = partial(reader.take, seconds=LONGEST_HOLD if feeder.is_holding else None)
            some = await jobs.on_loop(take, then=_POOL)
        except Exception:
            # The signatures before an error have left the iterable, and must not be dropped.
            await store()
            raise
        if not some:
            await store()
            if some is not None:
                return feeder.stored
        for signature in some or ():
            try:
                await _add(feeder, signature)
            except Exception:
                await store()
                raise
            if feeder.is_due():
                await store()


async def _add(feeder: Feeder, signature: Signature) -> None:
    if isinstance(signature, Signature) and signature.app.conf.task_always_eager:
        run = partial(jobs.in_callers_thread, partial(feeder.add, signature))
        await jobs.on_loop(run, then=_POOL)
        return
    token = results.is_building.set(True)
    try:
        feeder.add(signature)
    finally:
        results.is_building.reset(token)


async def _store(feeder: Feeder, progress: Callable[[int], object] | None) -> None:
    with feeder.storing_all():
        while feeder.is_holding:
            before = feeder.stored
            with feeder.storing_some() as batch:
                try:
                    if batch.messages:
                        await storing.commit(feeder.app, batch, {})
                finally:
                    await jobs.move_to(_POOL)
            if progress and feeder.stored > before:
                await jobs.on_loop(partial(_tell, progress, feeder.stored), then=_POOL)


async def _tell(progress: Callable[[int], object], count: int) -> None:
    """A plain function may block, as one that saves the count in a database does."""
    if inspect.iscoroutinefunction(progress):
        await progress(count)
    elif inspect.isawaitable(told := await jobs.in_callers_thread(partial(progress, count))):
        await told
