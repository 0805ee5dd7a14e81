"""Turns one envelope into a task, a recorded reply or a dead letter. Safe to repeat."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any, Literal
from uuid import UUID

from celery import Celery
from kombu.exceptions import EncodeError

from celery_watermarks import apps, values
from celery_watermarks.errors import (
    ConfigurationError,
    MessageTooLarge,
    QueueSaturated,
    Unroutable,
)
from celery_watermarks.mailboxes import answering, naming
from celery_watermarks.mailboxes.envelope import Envelope
from celery_watermarks.mailboxes.errors import InvalidPayload, RemoteError
from celery_watermarks.mailboxes.routes import Route, Routes
from celery_watermarks.producer import context, flows, tenants
from celery_watermarks.producer.keys import BadKey, Call
from celery_watermarks.records import Admission
from celery_watermarks.store.mailboxes.dispatch import MailboxDispatch, Reply
from celery_watermarks.transport.batch import Batch
from celery_watermarks.transport.sending import PUBLISH_ID

Outcome = Literal["enqueued", "answered", "buried"]

# Celery raises TypeError when the task's signature does not take the payload.
_HOPELESS = (BadKey, EncodeError, MessageTooLarge, TypeError, Unroutable)
_CODES = {"undecodable": "invalid_argument", "unregistered": "unimplemented", "rejected": "buried"}
_SHOWN_TO_TASKS = ("cursor", "service", "method", "idempotency_key", "correlation_id")
_LONGEST_DETAIL = 1000


@dataclasses.dataclass(frozen=True)
class Enqueuer:
    app: Celery
    source: str
    routes: Routes
    tracebacks: bool
    dispatch: MailboxDispatch
    connection: Any

    def enqueue(self, envelope: Envelope) -> Outcome:
        """Whatever this raises, `QueueSaturated` above all, the envelope must come again."""
        if not isinstance(envelope.cursor, str) or not envelope.cursor:
            values.refuse(f"A cursor of source {self.source!r}", envelope.cursor, "a string")
        if problem := _problem_of(envelope):
            return self._bury(envelope, "undecodable", problem)
        if not (route := self.routes.find(envelope.service, envelope.method)):
            return self._bury(envelope, "unregistered", "No route matches it.")
        try:
            argument = route.argument_for(envelope)
        except ValueError as error:
            return self._bury(envelope, "undecodable", f"The payload is wrong: {error}.")
        try:
            keys = self._keys(envelope, route, argument)
        except BadKey as error:
            return self._bury(envelope, "rejected", str(error))

        first_cursor, tenant = envelope.cursor, keys["tenant"] or ""
        if envelope.idempotency_key and envelope.reply_to:
            ticket = self._ticket(envelope, tenant=tenant)
            settings = apps.link_of(self.app).store.settings
            found = self.dispatch.join_call(
                ticket.call_id, settings.idempotency_seconds, ticket.caller
            )
            if isinstance(found, Reply):
                answering.deliver(self.app, self.source, ticket.caller, found)
                return "answered"
            first_cursor = found
        try:
            self._send(route, argument, self._options(envelope, route, first_cursor, tenant) | keys)
        except _HOPELESS as error:
            return self._bury(envelope, "rejected", f"It cannot be sent as a task: {error}")
        except QueueSaturated as refusal:
            if refusal.can_fit:
                raise
            return self._bury(envelope, "rejected", str(refusal))
        return "enqueued"

    def _keys(self, envelope: Envelope, route: Route, argument: Any) -> dict[str, str | None]:
        """The tenant is settled before the send, since a request's repeats are known within it."""
        task = route.task_in(self.app)
        call = Call(task.name if task else str(route.task), task, (argument,), {})
        keys = route.keys_for(envelope, call)
        flow = flows.attach(call, {**keys}, self.app.conf.get(tenants.HOOK))
        return {**keys, "tenant": flow.tenant or None}

    def _options(
        self, envelope: Envelope, route: Route, first_cursor: str, tenant: str
    ) -> dict[str, Any]:
        id = key = naming.digest(self.source, first_cursor)
        if envelope.idempotency_key and not envelope.reply_to:
            # A source of the user's own may hold the same work at two cursors.
            work = (envelope.service, envelope.method, envelope.idempotency_key)
            key = naming.digest(self.source, *work)
        shown = {name: getattr(envelope, name) for name in _SHOWN_TO_TASKS}
        shown.update(source=self.source, headers=dict(envelope.headers))
        task = route.task_in(self.app)
        # A request's result is its reply. Any other task stores its result as it always does.
        ignored = bool(envelope.reply_to or (task and task.ignore_result))
        options = {
            **route.options,
            PUBLISH_ID: id,
            "task_id": str(UUID(id)),
            "idempotency_key": key,
            "on_saturated": "raise",
            # The option keeps this process from subscribing to the result; workers obey the header.
            "ignore_result": True,
            "headers": {"envelope": shown, "ignore_result": ignored},
        }
        if envelope.reply_to:
            ticket = self._ticket(
                envelope, reply_type=route.reply_type, task_id=options["task_id"], tenant=tenant
            )
            options["link_error"] = self.app.signature(
                answering.ERRBACK, kwargs={"ticket": dataclasses.asdict(ticket)}
            )
        return options

    def _send(self, route: Route, argument: Any, options: dict[str, Any]) -> None:
        task = route.task_in(self.app)
        send = task.apply_async if task else partial(self.app.send_task, route.task)
        # A batch is never subject to `overflow`, which would drop work instead of pushing back.
        batch = Batch(Admission.ORDINARY)
        with context.sending_as(self.app, Admission.ORDINARY), context.collecting(self.app, batch):
            send((argument,), connection=self.connection, **options)
        batch.commit()

    def _bury(self, envelope: Envelope, reason: str, why: str) -> Outcome:
        target = f"{envelope.service:.200}.{envelope.method:.200}".strip(".")
        detail = f"{target}: {why}" if target else why
        detail = detail[:_LONGEST_DETAIL].encode(errors="replace").decode()
        id = naming.digest(self.source, envelope.cursor)
        self.dispatch.bury(id, _bytes_of(envelope), reason, detail)
        if naming.is_name(envelope.reply_to):
            # Not recorded: the same request may succeed once its route is deployed.
            ticket = self._ticket(envelope)
            reply = ticket.reply(error=RemoteError(_CODES[reason], detail))
            answering.deliver(self.app, self.source, ticket.caller, reply)
        return "buried"

    def _ticket(self, envelope: Envelope, **more: Any) -> answering.Ticket:
        return answering.Ticket(
            source=self.source,
            cursor=envelope.cursor,
            service=envelope.service,
            method=envelope.method,
            idempotency_key=envelope.idempotency_key,
            correlation_id=envelope.correlation_id or envelope.idempotency_key,
            reply_to=envelope.reply_to,
            tracebacks=self.tracebacks,
            **more,
        )


def _problem_of(envelope: Envelope) -> str:
    if envelope.reply_to and not naming.is_name(envelope.reply_to):
        return "Its reply_to is no mailbox's name."
    if envelope.error:
        return f"It holds an error instead of a payload: {envelope.error}"
    return envelope.malformed


def _bytes_of(envelope: Envelope) -> bytes:
    if envelope.original is not None:
        return envelope.original
    try:
        return envelope.to_bytes()
    except (ConfigurationError, InvalidPayload):
        return ascii(envelope).encode()
