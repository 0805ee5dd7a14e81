"""Sends requests through a mailbox, and gives their replies."""

from __future__ import annotations

import asyncio
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

from celery import Celery

from celery_watermarks import values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.mailboxes import naming, services
from celery_watermarks.mailboxes.call import Call, Seconds, read_timeout
from celery_watermarks.mailboxes.envelope import Envelope
from celery_watermarks.mailboxes.mailbox import Mailbox
from celery_watermarks.mailboxes.replies import Replies
from celery_watermarks.mailboxes.waiter import Waiter

if TYPE_CHECKING:
    from google.protobuf.descriptor import ServiceDescriptor
    from typing_extensions import Unpack


class CallOptions(TypedDict, total=False):
    idempotency_key: naming.Key | None
    correlation_id: naming.Key | None
    headers: Mapping[str, str] | None


class Client:
    """Calls the services behind one mailbox. Threads, coroutines and forks may share it.

    Replies to a client that has a `name` wait in Redis until they are handed over, across
    restarts. One process at a time may use a name. `expires` is that of its reply mailbox.
    """

    def __init__(
        self,
        app: Celery,
        mailbox: str,
        *,
        name: str | None = None,
        timeout: Seconds = 30,
        expires: Seconds | None = None,
    ) -> None:
        self._requests = Mailbox(app, mailbox)
        if name is not None:
            naming.check_name("A client's name", name)
        self._name = name
        self._timeout = values.seconds("timeout", timeout)
        self._expires = expires
        self._replies_by_pid = {os.getpid(): self._open_replies()}

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Client:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await asyncio.to_thread(self.close)

    def call(
        self,
        service: str,
        method: str,
        payload: Any = None,
        *,
        timeout: Seconds | None = None,
        **options: Unpack[CallOptions],
    ) -> Any:
        """The reply's payload, or `RemoteError`, `CallTimeout`, `QueueSaturated` and so on."""
        seconds = read_timeout(timeout, self._timeout)
        call = self.submit(service, method, payload, **options)
        try:
            return call.result(seconds)
        finally:
            call.abandon()

    async def acall(
        self,
        service: str,
        method: str,
        payload: Any = None,
        *,
        timeout: Seconds | None = None,
        **options: Unpack[CallOptions],
    ) -> Any:
        """As `call`. It holds a thread only while it sends."""
        seconds = read_timeout(timeout, self._timeout)
        call, send = self._prepare(service, method, payload, **options)
        try:
            await asyncio.to_thread(send)
            return await call.aresult(seconds)
        finally:
            call.abandon()

    def submit(
        self, service: str, method: str, payload: Any = None, **options: Unpack[CallOptions]
    ) -> Call:
        """Store the request, and return without waiting for the reply."""
        call, send = self._prepare(service, method, payload, **options)
        try:
            send()
        except BaseException:
            call.abandon()
            raise
        return call

    def collect(self, wait: Seconds = 0) -> Iterator[Envelope]:
        """The replies that no call waits for. Each is freed when the loop asks for the next.

        If there are none, it waits up to `wait` seconds for the first.
        """
        if self._name is None:
            raise ConfigurationError("Only a named client keeps replies. Give Client a name=.")
        return self._replies.collect(values.seconds("wait", wait))

    def stub(self, service: ServiceDescriptor) -> Any:
        """An object with the service's methods, which take and return its protobuf messages."""
        return services.blocking_stub(service, self.call)

    def async_stub(self, service: ServiceDescriptor) -> Any:
        return services.async_stub(service, self.acall)

    def close(self) -> None:
        self._replies.close()

    @property
    def _replies(self) -> Replies:
        by_pid, pid = self._replies_by_pid, os.getpid()
        return by_pid.get(pid) or by_pid.setdefault(pid, self._open_replies())

    def _open_replies(self) -> Replies:
        prefix = naming.REPLIES_PREFIX if self._name else naming.ANONYMOUS_PREFIX
        name = prefix + (self._name or secrets.token_hex(8))
        mailbox = Mailbox(self._requests.app, name, expires=self._expires)
        return Replies(mailbox, durable=self._name is not None)

    def _prepare(
        self,
        service: str,
        method: str,
        payload: Any,
        idempotency_key: naming.Key | None = None,
        correlation_id: naming.Key | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[Call, Callable[[], str]]:
        """The call waits before its request is sent, since the reply may come at once."""
        key = values.key("idempotency_key", idempotency_key)
        id = values.key("correlation_id", correlation_id) or key or secrets.token_hex(12)
        replies, waiter = self._replies, Waiter(service, method, key, id)
        replies.expect(waiter)
        route = {"service": service, "method": method, "reply_to": replies.mailbox.name}
        send = partial(
            self._requests.send, payload, key or None, headers=headers, correlation_id=id, **route
        )
        return Call(replies, waiter, self._timeout), send
