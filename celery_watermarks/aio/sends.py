"""One async call: a thread builds its messages by the usual path, and then they are stored."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from celery import Celery, Task
from celery.canvas import Signature
from kombu.exceptions import OperationalError

from celery_watermarks import apps
from celery_watermarks.aio import jobs, results, storing, threads
from celery_watermarks.errors import DuplicateSend, SendUnconfirmed, StoreUnavailable
from celery_watermarks.producer import context, neighbours, outages, result_cleanup
from celery_watermarks.producer.holding import Held, Hold, SingleSend
from celery_watermarks.producer.sends import Outlet
from celery_watermarks.records import Admission
from celery_watermarks.transport import native_threads

_last_outages: WeakKeyDictionary[Celery, tuple[float, str]] = WeakKeyDictionary()
"""When a send of each app last gave up on Redis while it was being built, and why."""


def send_task(task: Task, args: tuple[Any, ...], options: dict[str, Any]) -> Awaitable[Any]:
    call = partial(task.apply_async, *args, **options)
    return _send(task._get_app(), call, options.get("outbox"), _is_plain(task))


def send_signature(
    sig: Signature, args: tuple[Any, ...], options: dict[str, Any]
) -> Awaitable[Any]:
    app = apps.behind(sig.app)
    call = partial(sig.apply_async, *args, **options)
    outbox = options.get("outbox", sig.options.get("outbox"))
    if sig.subtask_type:
        return _send(app, call, outbox, True, threads.for_workflows)
    task = app._tasks.get(sig.task)
    return _send(app, call, outbox, task is None or _is_plain(task))


def _is_plain(task: Task) -> bool:
    """False if its class overrides `apply_async`, and so may act on how the send has ended."""
    method = task.__class__.apply_async
    return method is Task.apply_async or method.__module__ == "celery_watermarks.app.task"


def _send(
    app: Celery,
    call: Callable[[], Any],
    outbox: object,
    is_plain: bool,
    pool: threads.Pool = threads.for_tasks,
) -> Awaitable[Any]:
    if native_threads.is_beside_gevent():
        return jobs.in_callers_thread(call)
    if outbox or app.conf.task_always_eager or not Outlet.of(app).is_ours:
        return jobs.in_callers_thread(call)
    return jobs.run(_build_and_store(app, call, is_plain, monotonic()), pool, sends=True)


async def _build_and_store(app: Celery, call: Callable[[], Any], is_plain: bool, at: float) -> Any:
    sender, hold = context.current(app), Hold(takes_all=is_plain)
    # A continuation never waits for room, and must outlast an outage.
    if sender.admission is not Admission.CONTINUATION:
        sender.hold = hold
        # Kombu goes on to an alternate broker only from within its own `publish`.
        hold.takes_all &= not outages.has_alternates(app.pool.connection)
    try:
        result = _build(sender, call, at)
    except Exception:
        # What it sent before it failed stays sent, as it would have without `await`.
        await _store(app, hold.held)
        raise
    await _store(app, hold.held)
    return result


def _build(sender: context.Sender, call: Callable[[], Any], called_at: float) -> Any:
    """Building declares a new queue, so in an outage all the threads may be waiting for Redis."""
    app, clock = sender.app, storing.Clock()
    if _last_outages and (last := _last_outages.get(app)) and last[0] > called_at:
        limit = apps.link_of(app).options.store.endpoint.send_timeout
        clock.note_silence(called_at, StoreUnavailable(last[1]), limit)
    token = results.is_building.set(True)
    try:
        with clock, sender:
            return call()
    except OperationalError as error:
        if isinstance(error.__cause__, StoreUnavailable):
            _last_outages[app] = monotonic(), str(error.__cause__)
        raise
    finally:
        results.is_building.reset(token)


async def _store(app: Celery, all_held: list[Held]) -> None:
    for position, held in enumerate(all_held):
        try:
            if position:
                await jobs.check_wanted(threads.for_tasks)
            await storing.commit(app, held.batch, held.options)
        except DuplicateSend as duplicate:
            await _take_back(app, held, duplicate)
            if held.result is None:
                raise
            held.result.id, held.result.duplicate = duplicate.task_id, True
        except Exception as error:
            for unsent in all_held[position:]:
                await _take_back(app, unsent, error)
            raise


async def _take_back(app: Celery, held: Held, error: Exception) -> None:
    """Undoes what Celery and other packages prepared for a send that was not stored."""
    batch = held.batch
    if batch.group_ids:
        await jobs.move_to(threads.for_workflows)
    elif batch.if_refused or len(batch.afterwards) > 1:
        await jobs.move_to(threads.for_tasks)
    neighbours.end_opentelemetry_span(held.fields, error)
    # After an outage nobody knows whether it was stored, and if it was, it needs its keys.
    in_doubt = isinstance(error, SendUnconfirmed) or isinstance(error.__cause__, StoreUnavailable)
    if batch.committed or in_doubt:
        return
    if parent := app.current_worker_task:
        # By id, since other sends of the same task have added theirs meanwhile.
        ids, children = {*batch.task_ids, *batch.group_ids}, parent.request.children
        for child in [child for child in children if child.id in ids]:
            with suppress(ValueError):
                children.remove(child)
    for undo in batch.if_refused:
        undo()
    if batch.group_ids:
        with result_cleanup.best_effort():
            result_cleanup.forget_groups(app, batch.group_ids)


def receivers_once_stored(original: Callable[[Any], list[Any]], name: Any) -> list[Any]:
    """Celery signals that a task is published when it is only built. That must wait."""
    receivers, sender = original(name), context.innermost()
    if not (receivers and sender and sender.is_call and isinstance(sender.batch, SingleSend)):
        return receivers
    batch = sender.batch

    def defer(signal: Any, **arguments: Mapping[str, Any]) -> None:
        batch.when_committed(partial(signal.send, **arguments))

    return [defer]
