"""Which task an envelope becomes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from celery import Celery, Task
from celery.local import Proxy

from celery_watermarks import values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.mailboxes import protobuf
from celery_watermarks.mailboxes.envelope import Envelope
from celery_watermarks.producer import flows, keys
from celery_watermarks.producer.keys import Call

ANY = "*"

_OPTIONS = (
    "countdown exchange expires priority queue routing_key serializer compression "
    "soft_time_limit time_limit control tenant ordering_key unique_key"
).split()


@dataclass(frozen=True)
class Route:
    task: Task | str
    options: Mapping[str, Any] = field(default_factory=dict)
    request_class: Any = None
    """The protobuf type that the payload must have, if any."""
    reply_type: str = ""

    def task_in(self, app: Celery) -> Task | None:
        """None if the route has only the name of a task that other workers know."""
        return app.tasks.get(self.task) if isinstance(self.task, str) else self.task

    def keys_for(self, envelope: Envelope, call: Call) -> dict[str, str | None]:
        """`tenant`, `ordering_key` and `unique_key` may each be a function of the envelope."""
        found = {}
        for name in flows.CALL_OPTIONS & self.options.keys():
            find = partial(_value_for, envelope, self.options[name])
            found[name] = call.key(f"the route's {name}", find) or None
        return found

    def argument_for(self, envelope: Envelope) -> Any:
        """Celery cannot carry a protobuf message, so the task gets its bytes."""
        payload = envelope.payload
        if self.request_class:
            payload = protobuf.convert(self.request_class, payload, envelope.payload_type)
        return payload.SerializeToString() if protobuf.is_message(payload) else payload


def _value_for(envelope: Envelope, given: object, _: Call) -> object:
    return given(envelope) if callable(given) else given


class Routes:
    def __init__(self) -> None:
        self._routes: dict[tuple[str, str], Route] = {}

    def add(self, service: str, method: str, route: Route) -> None:
        key = (values.text("A route's service", service), values.text("A route's method", method))
        # A lazy task comes first: asking what it stands for would configure the app too early.
        if not isinstance(route.task, Proxy | Task | str):
            values.refuse("A route's task", route.task, "a Celery task, or a task's name")
        for option in route.options:
            values.check_known(f"the route for {service}.{method}", option, _OPTIONS)
            if option in flows.CALL_OPTIONS and not callable(given := route.options[option]):
                keys.checked(option, keys.text_of(option, given))
        if key in self._routes:
            raise ConfigurationError(f"{service}.{method} has a route already. Remove one of them.")
        self._routes[key] = route

    def find(self, service: str, method: str) -> Route | None:
        keys = ((service, method), (service, ANY), (ANY, method), (ANY, ANY))
        return next((self._routes[key] for key in keys if key in self._routes), None)
