"""Stores a batch for a job. It is `Batch.commit`, with every wait made without a thread."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any

from celery import Celery
from kombu.exceptions import OperationalError

from celery_watermarks.aio import jobs, lines, pipelines, threads
from celery_watermarks.errors import (
    DuplicateSend,
    QueueSaturated,
    SendUnconfirmed,
    StoreUnavailable,
)
from celery_watermarks.producer import context
from celery_watermarks.producer.holding import SingleSend
from celery_watermarks.producer.spilling import SpillingBatch
from celery_watermarks.records import Outgoing
from celery_watermarks.store.redis.send_clock import SendClock
from celery_watermarks.transport import slots
from celery_watermarks.transport.batch import Batch
from celery_watermarks.transport.link import Link
from celery_watermarks.transport.waiting import Wait, with_advice


class Clock(SendClock):
    """Also counts the time that a send has spent behind others that Redis did not answer."""

    def __init__(self) -> None:
        super().__init__(OperationalError)

    def note_silence(self, since: float, outage: Exception, limit: float) -> float:
        """Raises if the send's time is up. Returns when it will be."""
        self._counted_until = max(self._counted_until, since)
        self.note_failure(outage, limit)
        return monotonic() + limit - self._spent


async def commit(app: Celery, batch: Batch, options: Mapping[str, Any]) -> None:
    """Begins in a pool, and may end in any thread. `options` are those of a single task's call."""
    is_single = isinstance(batch, SingleSend)
    spilling = batch if isinstance(batch, SpillingBatch) and batch.may_spill else None
    for link, messages in batch.messages.items():
        send = _Send(app, link, messages, not is_single, options)
        try:
            firsts = await send.store(0 if spilling else batch.patience)
        except QueueSaturated as refusal:
            if not (spilling and refusal.can_fit):
                raise
            await _spill(spilling, messages)
        else:
            if firsts and (is_single or spilling):
                raise DuplicateSend(firsts[0])
    batch.committed = True
    if batch.afterwards.count(context.note_send) == len(batch.afterwards):
        context.note_send()
        return
    await jobs.move_to(threads.for_tasks)
    try:
        for action in batch.afterwards:
            with SendClock(OperationalError):
                action()
    except StoreUnavailable as error:
        raise OperationalError(str(error)) from error


async def _spill(batch: SpillingBatch, messages: list[Outgoing]) -> None:
    try:
        write = partial(jobs.in_callers_thread, partial(batch.spill, messages))
        await jobs.on_loop(write, then=threads.for_tasks)
    except jobs.Cancelled:
        raise SendUnconfirmed("The send was cancelled while it was being spilled.") from None


class _Send:
    """The messages that one broker takes or refuses whole."""

    __slots__ = ("_app", "_is_group", "_is_in_pool", "_link", "_messages", "_options")

    def __init__(
        self,
        app: Celery,
        link: Link,
        messages: Sequence[Outgoing],
        is_group: bool,
        options: Mapping[str, Any],
    ) -> None:
        self._app = app
        self._link = link
        self._messages = messages
        self._is_group = is_group
        self._options = options
        self._is_in_pool = True

    async def store(self, patience: float) -> list[str]:
        """Returns the first task's id for each duplicate."""
        try:
            return await self._publish(patience > 0)
        except QueueSaturated as refusal:
            if not (patience > 0 and refusal.can_fit):
                raise with_advice(refusal, self._messages, None) from None
            first_refusal = refusal
        return await self._wait_for_room(first_refusal, Wait(self._link, patience))

    async def _wait_for_room(self, refusal: QueueSaturated, wait: Wait) -> list[str]:
        place, found_room, is_watched = lines.Place(), False, bool(slots.held())
        try:
            while True:
                if turn := place.join(lines.line_for(self._link, self._messages, refusal)):
                    await turn.until(wait.deadline)
                else:
                    if is_watched:
                        await jobs.move_to(threads.for_tasks)
                    seconds = wait.pause_after(refusal)
                    await jobs.Pause().until(monotonic() + seconds)
                will_wait = wait.has_time()
                try:
                    firsts = await self._publish(will_wait)
                except QueueSaturated as again:
                    if not (will_wait and again.can_fit):
                        raise with_advice(again, self._messages, wait) from None
                    refusal = again
                else:
                    found_room = True
                    return firsts
        finally:
            place.leave(found_room=found_room)
            if is_watched:
                await jobs.move_to(threads.for_tasks)
                wait.end()

    async def _publish(self, will_wait: bool) -> list[str]:
        """One try for room. An outage gets Celery's retries, within `send_timeout`."""
        began = monotonic()
        try:
            return await self._attempt(will_wait, None, math.inf)
        except StoreUnavailable as error:
            outage = error
        clock, limit = Clock(), self._link.options.store.endpoint.send_timeout
        policy, retries = self._retry_policy(), 0
        while True:
            give_up_at = clock.note_silence(began, outage, limit)
            if (most := policy.get("max_retries")) is not None and retries >= most:
                raise OperationalError(str(outage)) from outage
            pause = policy.get("interval_start", 2) + retries * policy.get("interval_step", 2)
            pause, retries = min(pause, policy.get("interval_max", 30)), retries + 1
            try:
                await jobs.Pause().until(min(monotonic() + pause, give_up_at))
                return await self._attempt(will_wait, clock, give_up_at)
            except StoreUnavailable as error:
                outage = error
            except jobs.Cancelled as cancelled:
                # As its cause, since the attempt that failed may have stored the send.
                raise cancelled from outage

    async def _attempt(self, will_wait: bool, clock: Clock | None, give_up_at: float) -> list[str]:
        link, messages, group = self._link, self._messages, self._is_group
        publishing, is_in_pool, self._is_in_pool = link.store.publishing, self._is_in_pool, False
        # Finding a Cluster's master, or whether it is a Cluster, may take a round trip.
        may_block = len(messages) > 1 or link.options.store.endpoint.absences
        if may_block and not is_in_pool:
            await jobs.check_wanted(threads.for_tasks)
        if may_block:
            with clock or SendClock(StoreUnavailable):
                name = publishing.pipeline_for(messages)
        else:
            name = publishing.pipeline_for(messages)
        if name is not None:
            steps = publishing.steps_to_publish(messages, group=group, will_wait=will_wait)
            return await pipelines.run(link, name, steps, give_up_at)
        await jobs.check_wanted(threads.for_tasks)
        with clock or SendClock(StoreUnavailable):
            if link.keeper.unsent:
                link.keeper.flush()
            return publishing.publish(messages, group=group, will_wait=will_wait)

    def _retry_policy(self) -> Mapping[str, Any]:
        conf, retry = self._app.conf, self._options.get("retry")
        if not (conf.task_publish_retry if retry is None else retry):
            return {"max_retries": 0}
        return {**conf.task_publish_retry_policy, **(self._options.get("retry_policy") or {})}
