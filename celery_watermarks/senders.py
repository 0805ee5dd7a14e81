"""Knows who is sending, which decides the rule that judges a send.

Whatever a worker sends is a continuation unless it is marked as something else, so that a mistake
here admits a message rather than loses one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from celery._state import get_current_worker_task

from celery_watermarks.records import Admission


@dataclass
class Sender:
    admission: Admission
    has_sent: bool = False
    all_or_none: bool = False
    """Once it has sent anything, nothing more may be refused."""


_marked: ContextVar[Sender | None] = ContextVar("sender", default=None)
_process_is_a_worker = False


def current() -> Sender:
    if marked := _marked.get():
        return marked
    if _process_is_a_worker or ((task := get_current_worker_task()) and not task.request.is_eager):
        return Sender(Admission.CONTINUATION)
    return Sender(Admission.ORDINARY)


@contextmanager
def sending_as(admission: Admission, *, all_or_none: bool = False) -> Iterator[Sender]:
    outer, sender = _marked.get(), Sender(admission, all_or_none=all_or_none)
    token = _marked.set(sender)
    try:
        yield sender
    finally:
        _marked.reset(token)
        if outer and sender.has_sent:
            outer.has_sent = True


def note_send() -> None:
    if marked := _marked.get():
        marked.has_sent = True


def mark_process_as_worker() -> None:
    global _process_is_a_worker
    _process_is_a_worker = True


def mark_thread_as_ordinary() -> None:
    """For a producer that lives inside a worker, as beat does with `worker --beat`."""
    _marked.set(Sender(Admission.ORDINARY))
