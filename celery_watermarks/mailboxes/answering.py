"""Sends the reply to a request, from the worker that ran its handler.

A request's task carries a ticket in its errback, which survives retries and `replace`, and which
is also run for a task that is buried. A success is answered before the task is acknowledged, by
the process that ran it: a `link` would wait for a free slot, behind slow handlers.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from celery import Celery, Task, signals
from celery.exceptions import NotRegistered, Reject, TaskRevokedError
from kombu.utils.functional import retry_over_time

from celery_watermarks import apps
from celery_watermarks.errors import MessageTooLarge, SendUnconfirmed, StoreUnavailable, TaskBuried
from celery_watermarks.mailboxes import naming, protobuf
from celery_watermarks.mailboxes.envelope import Envelope
from celery_watermarks.mailboxes.errors import InvalidPayload, RemoteError
from celery_watermarks.mailboxes.mailbox import Mailbox
from celery_watermarks.records import Admission
from celery_watermarks.store.mailboxes.dispatch import Caller, MailboxDispatch, Reply
from celery_watermarks.store.mailboxes.scripts import REPEAT_SECONDS, MailboxScripts

logger = logging.getLogger("celery_watermarks")

ERRBACK = "celery_watermarks.answer_failure"
_OUTAGE_PATIENCE = 120
_BURIALS = (NotRegistered, Reject, TaskBuried, TaskRevokedError)


@dataclass(frozen=True)
class Ticket:
    """All that is needed to answer a request."""

    source: str
    cursor: str
    service: str
    method: str
    idempotency_key: str
    correlation_id: str
    reply_to: str
    reply_type: str = ""
    tracebacks: bool = False
    task_id: str = ""
    tenant: str = ""

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> Ticket:
        # During a deploy, a later release may have written fields that this one does not know.
        return cls(**{f.name: fields[f.name] for f in dataclasses.fields(cls) if f.name in fields})

    @property
    def caller(self) -> Caller:
        return Caller(self.reply_to, self.correlation_id, self.cursor)

    @property
    def call_id(self) -> str:
        """Shared by a request and its repeats."""
        if self.idempotency_key:
            call = (self.service, self.method, self.idempotency_key)
            return naming.digest("call", *call, *filter(None, [self.tenant]))
        return naming.digest(self.cursor)

    def reply(self, payload: Any = None, error: RemoteError | None = None) -> Reply:
        envelope = Envelope(
            payload=payload,
            payload_type=self.reply_type,
            error=error,
            service=self.service,
            method=self.method,
            idempotency_key=self.idempotency_key,
        )
        return Reply(envelope.to_bytes(), error is not None)


def prepare_workers(app: Celery) -> None:
    def answer_failure(
        request: Any, error: Any = None, traceback: Any = None, *, ticket: Mapping[str, Any]
    ) -> None:
        """Celery calls this in place. A worker that lacks it sends it as a task, with no error."""
        held = Ticket.read(ticket)
        _answer(app, held, held.reply(error=_as_remote(error, traceback, held.tracebacks)))

    app.task(name=ERRBACK, shared=False, ignore_result=True)(answer_failure)
    signals.task_success.connect(_answer_success, weak=False)


def deliver(app: Celery, source: str, caller: Caller, reply: Reply) -> None:
    """Append to the caller's mailbox, however full it is. Safe to repeat."""
    message = protobuf.envelope_class().FromString(reply.envelope)
    message.correlation_id = caller.correlation_id
    key = naming.digest(source, caller.cursor, reply.is_error)
    log = Mailbox(app, caller.reply_to).log
    try:
        log.append(message.SerializeToString(), key, admission=Admission.CONTINUATION)
    except SendUnconfirmed as doubt:
        # The master has it, and the other callers must still get theirs.
        logger.warning("%s", doubt)


def _answer_success(sender: Task, result: Any, **_: Any) -> None:
    for errback in sender.request.errbacks or ():
        if errback.get("task") != ERRBACK:
            continue
        ticket = Ticket.read(errback["kwargs"]["ticket"])
        # A handler may replace itself with a workflow, whose last step then takes its id.
        if ticket.task_id == sender.request.id:
            _answer(sender.app, ticket, _reply_with(sender.app, ticket, result))


def _reply_with(app: Celery, ticket: Ticket, result: Any) -> Reply:
    try:
        reply, most = ticket.reply(result), apps.link_of(app).options.max_message_bytes
        if len(reply.envelope) > most:
            raise MessageTooLarge(len(reply.envelope), most)
    except (InvalidPayload, MessageTooLarge) as error:
        logger.error("The result of %r.%r is no reply. %s", ticket.service, ticket.method, error)
        return ticket.reply(error=RemoteError("invalid_reply", str(error)))
    return reply


def _as_remote(error: Any, traceback: Any, with_traceback: bool) -> RemoteError:
    # In a prefork worker's main process, a child's exception comes wrapped.
    error = error.exc if type(error).__name__ == "ExceptionWithTraceback" else error
    if isinstance(error, RemoteError):
        code, message = error.code, error.message
    else:
        code = "buried" if isinstance(error, _BURIALS) else "internal"
        message = f"{type(error).__name__}: {error}" if error else "It failed."
    return RemoteError(code, message, str(traceback or "") if with_traceback else "")


def _answer(app: Celery, ticket: Ticket, reply: Reply) -> None:
    """Celery logs what is raised here and acknowledges the task, so an outage is waited out."""
    retry_over_time(
        partial(_record_and_deliver, app, ticket, reply),
        (StoreUnavailable,),
        interval_start=0.1,
        interval_step=0.3,
        interval_max=1,
        timeout=_OUTAGE_PATIENCE,
    )


def _record_and_deliver(app: Celery, ticket: Ticket, reply: Reply) -> None:
    store = apps.link_of(app).store
    seconds = store.settings.idempotency_seconds if ticket.idempotency_key else REPEAT_SECONDS
    dispatch = MailboxDispatch(MailboxScripts(store, ticket.source))
    standing, callers = dispatch.record_reply(ticket.call_id, seconds, reply)
    for caller in dict.fromkeys([ticket.caller, *callers]):
        deliver(app, ticket.source, caller, standing)
