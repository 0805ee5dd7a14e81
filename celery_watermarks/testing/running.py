"""Runs a stored task in this thread, through the code that a worker would use."""

from __future__ import annotations

from typing import Any, cast

from celery import Celery, states
from celery.app.trace import build_tracer
from celery.exceptions import NotRegistered, Reject
from celery.worker.request import Request
from celery.worker.strategy import proto1_to_proto2

from celery_watermarks import apps
from celery_watermarks.compat.bodies import mark_bodies
from celery_watermarks.producer import context
from celery_watermarks.records import Admission, Outgoing
from celery_watermarks.testing.messages import received

_HOSTNAME = "fake-broker"


def run_task(app: Celery, stored: Outgoing) -> BaseException | None:
    """Returns the exception that failed it."""
    message = received(stored)
    parts: dict[str, Any] = {}
    if "task" not in message.headers:
        body, headers, decoded, utc = proto1_to_proto2(message, message.decode())
        parts = {"body": body, "headers": headers, "decoded": decoded, "utc": utc}
    try:
        request = Request(message, app=app, hostname=_HOSTNAME, **parts)
    except NotRegistered as error:
        return cast(Exception, error)
    args, kwargs, canvas = request._payload
    fields = {**request.request_dict, "is_eager": False, **(canvas or {})}
    if apps.behind(app) in apps.installed:
        mark_bodies(app)
    trace = build_tracer(request.name, request.task, hostname=_HOSTNAME, app=app)
    with context.sending_as(app, Admission.CONTINUATION):
        try:
            info = trace(request.id, args, kwargs, fields).info
        except Reject as rejection:
            return cast(Exception, rejection)
    failed = info and info.state in (states.FAILURE, states.REJECTED)
    return cast(BaseException, info.retval) if failed else None
