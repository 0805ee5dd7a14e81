"""Lets a running task close one of its throttles for a while, as after a 429."""

from __future__ import annotations

from typing import Any

from celery_watermarks import apps, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.producer import flow_options, tenants
from celery_watermarks.producer.keys import Call
from celery_watermarks.records import Flow
from celery_watermarks.transport import flow_headers


def close_throttle(task: Any, throttle: object, duration: object) -> None:
    """For the key that the task's message has. Without a queue there is nothing to close."""
    request, declared = task.request, flow_options.of_task(task)
    name = values.text("close_throttle's name", getattr(throttle, "name", throttle)).strip()
    seconds = values.seconds("close_throttle's seconds", duration)
    names = [one.name for one in declared.throttles] if declared else []
    if not declared or name not in names:
        remedy = f"Choose from {', '.join(names)}" if names else "Add it to the task's throttles"
        raise ConfigurationError(f"Task {task.name!r} has no throttle {name!r}. {remedy}.")
    if request.called_directly or request.is_eager or not apps.reads_watermarks(task.app):
        return
    carried = flow_headers.flow_in(tenants.headers_of(request)) or Flow()
    call = Call(task.name, task, request.args or (), request.kwargs or {}, is_accepted=True)
    uses = (*carried.throttles, *declared.throttle_uses(call))
    key = next(use.key for use in uses if use.name == name)
    store = apps.workers_link_of(task.app).store
    for queue in _queues_of(task) if seconds else ():
        store.throttles.close(queue, name, key, seconds)


def _queues_of(task: Any) -> list[str]:
    """A message names its route, not the queue that it came from."""
    route = task.request.delivery_info or {}
    exchange, routing_key = route.get("exchange"), route.get("routing_key") or ""
    if not exchange:
        return [routing_key]
    with task.app.connection_for_read() as connection:
        queues, _ = connection.transport.topology.route(exchange, routing_key, b"")
    return list(queues)
