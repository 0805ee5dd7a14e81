"""Sends a group or a chord whole, or not at all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from celery import Celery
from celery.canvas import Signature
from celery.utils.functional import _regen
from kombu.exceptions import OperationalError
from kombu.utils.functional import retry_over_time

from celery_watermarks import apps
from celery_watermarks.errors import SendUnconfirmed, StoreUnavailable
from celery_watermarks.producer import context, result_cleanup
from celery_watermarks.producer.spilling import SpillingBatch
from celery_watermarks.records import Admission, Outgoing
from celery_watermarks.transport.batch import Batch
from celery_watermarks.transport.ceilings import SMALL_GROUP, Ceilings
from celery_watermarks.transport.sending import new_publish_id

_RETRY_OPTIONS = ("max_retries", "interval_start", "interval_step", "interval_max")


def is_still_generating(tasks: object) -> bool:
    return isinstance(tasks, _regen) and not tasks._regen__done


def generate_apart(app: Celery, tasks: Any) -> None:
    """What a group's generator sends by itself is no member, and must not share its fate."""
    if is_still_generating(tasks):
        tasks._regen__it = _apart(app, iter(tasks._regen__it))


def _apart(app: Celery, signatures: Iterator[Any]) -> Iterator[Any]:
    while True:
        batch = context.open_batch()
        # It does belong to the caller's transaction.
        with context.collecting(app, batch if batch and batch.is_for_outbox else None):
            try:
                signature = next(signatures)
            except StopIteration:
                return
        yield signature


@contextmanager
def whole(app: Celery, *, group_id: str | None = None, streams: bool = False) -> Iterator[None]:
    """Groups nest, and the outermost one decides for all."""
    sender = context.current(app)
    if batch := sender.batch:
        batch.holds_group = True
        batch.group_ids.update([group_id] if group_id else [])
        yield
    elif app.conf.task_always_eager or sender.all_or_none:
        yield
    elif not apps.uses_watermarks(app):
        with context.sending_as(app, sender.admission, all_or_none=True):
            yield
    elif sender.app in apps.installed:
        batch = SpillingBatch(
            Admission.GROUP, streams=streams, holds_group=True, ceilings=Ceilings()
        )
        batch.group_ids.update([group_id] if group_id else [])
        with leaving_nothing_behind(app, batch):
            with context.collecting(app, batch):
                yield
            commit(app, batch)
    else:
        yield


def refuse_if_too_many(app: Celery, members: Any, options: Mapping[str, Any]) -> None:
    """Celery prepares every member of a chord, which is slow, before it sends the first."""
    sender = context.current(app)
    if not (sender.batch and sender.batch.ceilings) or sender.admission.exempt:
        return
    if is_still_generating(members) or len(members) <= SMALL_GROUP:
        return
    ceilings, link, stand_ins = Ceilings(), apps.link_of(app), []
    for member in members:
        if queue := _queue_that_counts(app, member, options):
            stand_ins.append(Outgoing(queue, new_publish_id(), "", b"", Admission.GROUP))
            ceilings.watch(link, stand_ins[-1:], stand_ins)


def _queue_that_counts(app: Celery, member: Any, options: Mapping[str, Any]) -> str | None:
    """The queue to whose depth the member is sure to add."""
    if not isinstance(member, Signature) or member.subtask_type:
        return None
    route = apps.route_for(app, member.task, member.args, member.kwargs, member.options | options)
    is_plain = not any(map(route.get, ("control", "countdown", "eta", "exchange", "routing_key")))
    return str(route["queue"].name) if is_plain and route.get("queue") else None


def commit(app: Celery, batch: Batch) -> None:
    """A batch is stored outside Kombu's `publish`, so it needs the same retries of its own."""
    given = (
        app.conf.task_publish_retry_policy if app.conf.task_publish_retry else {"max_retries": 0}
    )
    policy = {name: value for name, value in given.items() if name in _RETRY_OPTIONS}
    try:
        retry_over_time(batch.commit, (StoreUnavailable,), **policy)
    except StoreUnavailable as error:
        raise OperationalError(str(error)) from error


@contextmanager
def leaving_nothing_behind(app: Celery, batch: Batch) -> Iterator[None]:
    parent = app.current_worker_task
    children = len(parent.request.children) if parent else 0
    try:
        yield
    except Exception as error:
        # After an outage nobody knows whether it was stored, and if it was, it needs its keys.
        in_doubt = isinstance(error, SendUnconfirmed) or isinstance(
            error.__cause__, StoreUnavailable
        )
        if not batch.committed and not in_doubt:
            if parent:
                del parent.request.children[children:]
            for undo in batch.if_refused:
                undo()
            with result_cleanup.best_effort():
                result_cleanup.unsubscribe(app, batch.task_ids)
                result_cleanup.forget_groups(app, batch.group_ids)
        raise
