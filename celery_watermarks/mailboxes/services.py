"""Builds handlers and typed clients from a protobuf service descriptor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from celery import Celery

from celery_watermarks import values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.mailboxes import protobuf
from celery_watermarks.mailboxes.errors import InvalidPayload, RemoteError
from celery_watermarks.mailboxes.routes import Route

if TYPE_CHECKING:
    from google.protobuf.descriptor import ServiceDescriptor

Function = Callable[..., Any]


class _Method:
    def __init__(self, descriptor: Any) -> None:
        self.service: str = descriptor.containing_service.full_name
        self.name: str = descriptor.name
        self.full_name: str = descriptor.full_name
        self.request_class = protobuf.class_of(descriptor.input_type)
        self.reply_class = protobuf.class_of(descriptor.output_type)
        self._streams = descriptor.client_streaming or descriptor.server_streaming

    def check_is_unary(self) -> None:
        if self._streams:
            raise ConfigurationError(
                f"{self.full_name} streams, and a call through a mailbox has one request and one "
                "reply. Use a method that does not stream."
            )

    def request(self, given: object) -> Any:
        self.check_is_unary()
        try:
            return protobuf.convert(self.request_class, given)
        except ValueError as error:
            raise InvalidPayload(f"The request to {self.full_name} is wrong: {error}.") from None

    def reply(self, received: object) -> Any:
        try:
            return protobuf.convert(self.reply_class, received)
        except ValueError as error:
            raise RemoteError("invalid_reply", f"The reply is wrong: {error}.") from None


def _methods_of(service: ServiceDescriptor) -> list[_Method]:
    if not hasattr(service, "methods_by_name"):
        wanted = "a service descriptor, such as shop_pb2.DESCRIPTOR.services_by_name['Orders']"
        values.refuse("service", service, wanted)
    return [_Method(method) for method in service.methods]


def routes_for(
    app: Celery,
    source: str,
    service: ServiceDescriptor,
    handlers: object,
    task_options: Mapping[str, Any],
) -> list[tuple[str, Route]]:
    """Each method that `handlers` has, by name."""
    if isinstance(handlers, type):
        values.refuse("handlers", handlers, "an instance of the class")
    methods = _methods_of(service)
    bound = [method for method in methods if hasattr(handlers, method.name)]
    if not bound:
        names = ", ".join(method.name for method in methods)
        values.refuse("handlers", handlers, f"an object with one of the methods {names}")
    routes = []
    for method in bound:
        method.check_is_unary()
        options = {
            "ignore_result": True,
            **task_options,
            "name": f"{method.full_name}@{source}",
            # An error with a code is an answer, not a death.
            "throws": (RemoteError, *task_options.get("throws", ())),
        }
        task = app.task(shared=False, **options)(_body(method, getattr(handlers, method.name)))
        reply_type = method.reply_class.DESCRIPTOR.full_name
        routes.append((method.name, Route(task, {}, method.request_class, reply_type)))
    return routes


def _body(method: _Method, handler: Function) -> Function:
    if not callable(handler) or iscoroutinefunction(handler):
        values.refuse(f"The handler of {method.full_name}", handler, "a function that is not async")

    def handle(request: bytes) -> bytes:
        reply = handler(protobuf.parse(method.request_class, request))
        return bytes(protobuf.convert(method.reply_class, reply).SerializeToString())

    return handle


def blocking_stub(service: ServiceDescriptor, call: Function) -> Any:
    def typed(method: _Method) -> Function:
        def invoke(request: Any, **options: Any) -> Any:
            return method.reply(
                call(method.service, method.name, method.request(request), **options)
            )

        return invoke

    return SimpleNamespace(**{method.name: typed(method) for method in _methods_of(service)})


def async_stub(service: ServiceDescriptor, acall: Function) -> Any:
    def typed(method: _Method) -> Function:
        async def invoke(request: Any, **options: Any) -> Any:
            message = method.request(request)
            return method.reply(await acall(method.service, method.name, message, **options))

        return invoke

    return SimpleNamespace(**{method.name: typed(method) for method in _methods_of(service)})
