"""Says who is sending, which decides the rule that judges a send and where it goes.

A `Sender` holds for the `with` block that enters it, and for one app. A context that was copied
inside the block, as `asyncio.create_task` copies it, is rid of it when the block ends.

What a worker sends to its own app is a continuation unless it is marked as something else, so that
a mistake here admits a message rather than loses one.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from celery import Celery
from celery._state import get_current_worker_task
from celery.local import Proxy

from celery_watermarks import apps
from celery_watermarks.producer.holding import Hold
from celery_watermarks.records import Admission
from celery_watermarks.transport.batch import Batch

worker_apps: WeakSet[Celery] = WeakSet()
"""The apps whose worker this process is. One that a test embeds in a thread is not among them."""


@dataclass(slots=True, eq=False)
class Sender:
    app: Celery
    admission: Admission
    batch: Batch | None = None
    """What collects the messages, to store them together. Without one each is stored at once."""
    beat_entry: str | None = None
    """The name of the entry of beat's schedule whose run this is."""
    all_or_none: bool = False
    """On another broker: once it has sent anything, nothing more may be refused."""
    has_sent: bool = False
    is_call: bool = False
    """It stands for one call of `send_task`. A send within that is a handler's or a router's."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """That call's `task`, `id`, `eta` and so on, once Celery has built its message."""
    awaited: list[Any] | None = None
    """The results that Celery has begun to wait for, while it builds a workflow."""
    parent_tenant: str = ""
    """The tenant of the task that it sends for, when that task is not running."""
    hold: Hold | None = None
    """For an async call: what takes its messages once they are built, in place of the store."""

    _outer: Sender | None = None
    _token: Token[Sender | None] | None = None
    _thread: int = 0

    def __enter__(self) -> Sender:
        self._outer, self._thread = innermost(), threading.get_ident()
        self._token = _sender.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        if token := self._token:
            self._token = self.batch = self.awaited = None
            _sender.reset(token)
        if self._outer and self.has_sent:
            self._outer.has_sent = True


_sender: ContextVar[Sender | None] = ContextVar("sender", default=None)


def innermost() -> Sender | None:
    """The innermost block that has not ended, of whichever app."""
    sender = _sender.get()
    while sender and not sender._token:
        sender = sender._outer
    return sender


def current(app: Celery) -> Sender:
    """Who would be sending to this app now. A new object, to be changed and entered."""
    app = app._get_current_object() if type(app) is Proxy else app
    inner = own = innermost()
    while own and not (own._token and own.app is app):
        own = own._outer
    if own:
        sender = Sender(app, own.admission, None, own.beat_entry, own.all_or_none, own.has_sent)
        sender.parent_tenant = own.parent_tenant
    else:
        task = get_current_worker_task()
        in_worker = app in worker_apps or (task and task.app is app and not task.request.is_eager)
        sender = Sender(app, Admission.CONTINUATION if in_worker else Admission.ORDINARY)
    if inner and inner._thread == threading.get_ident():
        sender.batch, sender.awaited = inner.batch, inner.awaited
        # A handler's send is no member of a group. It does belong to the caller's transaction.
        if inner.is_call:
            sender.beat_entry = None
            if not (inner is own and inner.batch and inner.batch.is_for_outbox):
                sender.batch = None
        elif inner is own:
            sender.hold = inner.hold
    return sender


def sending_as(app: Celery, admission: Admission, *, all_or_none: bool = False) -> Sender:
    """For a `with` block whose sends are judged by this rule."""
    sender = current(app)
    sender.admission, sender.all_or_none, sender.has_sent = admission, all_or_none, False
    return sender


def collecting(app: Celery, batch: Batch | None) -> Sender:
    """For a `with` block whose sends go to this batch."""
    sender = current(app)
    sender.batch, sender.hold = batch, None
    return sender


def open_batch() -> Batch | None:
    sender = innermost()
    return sender.batch if sender and sender._thread == threading.get_ident() else None


def is_in_our_call() -> bool:
    """Whether Celery is building a message for our transport or the outbox."""
    sender = innermost()
    if not (sender and sender.is_call):
        return False
    return bool(sender.batch and sender.batch.is_for_outbox) or apps.uses_watermarks(sender.app)


def note_send() -> None:
    if sender := innermost():
        sender.has_sent = True


def admission_without_app() -> Admission:
    """For what is published through Kombu itself, which names no app."""
    if sender := innermost():
        return sender.admission
    in_worker = worker_apps or ((task := get_current_worker_task()) and not task.request.is_eager)
    return Admission.CONTINUATION if in_worker else Admission.ORDINARY
