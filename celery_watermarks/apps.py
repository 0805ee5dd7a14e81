"""What the other modules ask of a Celery app."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any
from weakref import WeakSet

from celery import Celery, Task, _state
from celery.local import Proxy
from kombu.common import Broadcast
from kombu.transport.base import to_rabbitmq_queue_arguments

from celery_watermarks.errors import ConfigurationError
from celery_watermarks.facts import QueueStatus
from celery_watermarks.limits import Limits, parse_patterns, resolve
from celery_watermarks.scheme import SCHEME
from celery_watermarks.store.catalog import Snapshot
from celery_watermarks.transport.link import Link
from celery_watermarks.transport.topology import declared_limits

SENTINEL_OPTIONS = ("master_name", "min_other_sentinels", "sentinel_kwargs")

installed: WeakSet[Celery] = WeakSet()


class HasTaskOptions:
    """A base of `WatermarkTask`, by which the modules that it imports can recognise one."""


def behind(app: Celery) -> Celery:
    """`current_app` is a proxy, and so is the app of a signature that only names its task."""
    return app._get_current_object() if type(app) is Proxy else app


def uses_watermarks(app: Celery) -> bool:
    """For its sends."""
    return _is_ours(app, app.conf.broker_write_url)


def reads_watermarks(app: Celery) -> bool:
    """For its workers, which `broker_read_url` may point at another broker."""
    return _is_ours(app, app.conf.broker_read_url)


def _is_ours(app: Celery, url: str | Sequence[str] | None) -> bool:
    first = url if isinstance(url, str) else url[0] if url else ""
    transport = first.partition("://")[0] if "://" in first else app.conf.broker_transport
    return str(transport).strip().lower().partition("+")[0] == SCHEME


def workers_link_of(app: Celery) -> Link:
    """For an app that `reads_watermarks`."""
    link: Link = app.connection_for_read().transport.link
    return link


def behind_url(url: str) -> list[Celery]:
    """The apps whose broker this is. A connection does not know which of them made it."""
    place = url.rpartition("://")[2]
    return [
        app
        for app in list(_state._get_active_apps())
        if app.configured
        and (uses_watermarks(app) or reads_watermarks(app))
        and place in f"{app.conf.broker_write_url} {app.conf.broker_read_url}"
    ]


def link_of(app: Celery) -> Link:
    """Checks the transport's options, and does not connect."""
    if not uses_watermarks(app):
        raise ConfigurationError(
            f"The broker URL of app {app.main!r} does not start with watermarks://. Change it, or "
            "name another app."
        )
    try:
        link: Link = app.pool.connection.transport.link
    except ConfigurationError:
        raise
    except ValueError:
        raise ConfigurationError(
            "The broker URL cannot be read. Percent-encode [ ] / ? # and @ in its password."
        ) from None
    return link


def own_tasks(app: Celery) -> dict[str, Task]:
    """Without Celery's, which only continue workflows."""
    return {name: task for name, task in app.tasks.items() if not name.startswith("celery.")}


def configured_queues(app: Celery) -> dict[str, Any]:
    """Kombu's `Queue` for each durable queue that the app's settings name."""
    queues = app.amqp.queues
    return {name: queue for name, queue in queues.items() if not isinstance(queue, Broadcast)}


def declared_limits_of(app: Celery, name: str) -> Limits | None:
    if not (queue := dict.get(app.amqp.queues, name)):
        return None
    arguments = to_rabbitmq_queue_arguments(
        queue.queue_arguments or {},
        max_length=queue.max_length,
        max_length_bytes=queue.max_length_bytes,
    )
    return declared_limits(name, arguments)


def configured_limits(app: Celery, queue: str, catalog: Snapshot | None = None) -> Limits:
    """What the app's settings give a queue, on top of what the catalog has."""
    own = parse_patterns(app.conf.broker_transport_options.get("watermarks") or {})
    merged = {**catalog.patterns, **own} if catalog else own
    patterns = {pattern: limits for pattern, limits in merged.items() if limits}
    declared = declared_limits_of(app, queue) or (catalog.declared.get(queue) if catalog else None)
    return resolve(queue, patterns, declared)


def limits_when_new(app: Celery) -> Callable[[str], Limits]:
    """The limits that a queue would get if this app began to use it now. Writes nothing."""
    read_catalog = cache(link_of(app).store.catalog.read)
    return lambda queue: configured_limits(app, queue, read_catalog())


def status_in_redis(app: Celery, queue: str) -> QueueStatus:
    """Enough to pace a sender, without the consumers and the archive that `queue_status` reads."""
    (status,) = link_of(app).store.queues.describe([queue], limits_when_new(app))
    return status


def marks_of(status: QueueStatus) -> Limits:
    return Limits(
        soft=status.soft, hard=status.hard, hard_bytes=status.hard_bytes, enforce=status.enforce
    )


def route_for(
    app: Celery, name: str, args: Sequence[Any], kwargs: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """This call's options, with those of its task and of Celery's routers."""
    task = app.tasks.get(name)
    of_task = task._get_exec_options() if task else {}
    return dict(app.amqp.router.route({**of_task, **options}, name, args, kwargs, task))


def queue_for(
    app: Celery, name: str, args: Sequence[Any], kwargs: Any, options: Mapping[str, Any]
) -> str:
    """The queue to which Celery would route this call."""
    route = route_for(app, name, args, kwargs, options)
    return str(route["queue"].name if route.get("queue") else route.get("routing_key"))
