"""Binds a source's envelopes to tasks, and runs its dispatcher in the workers."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from celery import Celery, Task, bootsteps, signals

from celery_watermarks import apps, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.mailboxes import answering, naming, protobuf, services
from celery_watermarks.mailboxes.dispatcher import Dispatcher
from celery_watermarks.mailboxes.enqueueing import Enqueuer
from celery_watermarks.mailboxes.mailbox import Mailbox
from celery_watermarks.mailboxes.routes import Route, Routes
from celery_watermarks.mailboxes.source import Source
from celery_watermarks.store.mailboxes.dispatch import MailboxDispatch
from celery_watermarks.store.mailboxes.scripts import MailboxScripts

if TYPE_CHECKING:
    from google.protobuf.descriptor import ServiceDescriptor

_STOP_PATIENCE = 5.0


class Ingress:
    """Makes tasks of a source's envelopes. Create it in a module that the workers import.

    `source` is a mailbox, its name, or any `Source`. Every worker offers to be its dispatcher
    unless `in_workers` is false. With `tracebacks`, error replies carry the handler's.
    """

    def __init__(
        self,
        app: Celery,
        source: Source | str,
        *,
        in_workers: bool = True,
        tracebacks: bool = False,
    ) -> None:
        protobuf.envelope_class()
        if not isinstance(app, Celery):
            values.refuse("Ingress's first argument", app, "a Celery app")
        self.app = app
        self.source: Source = Mailbox(app, source) if isinstance(source, str) else source
        if not isinstance(self.source, Source):
            values.refuse("source", source, "a mailbox, or an object with name, pull and ack_up_to")
        naming.check_name("A source's name", self.source.name)
        self.in_workers = values.flag("in_workers", in_workers)
        self._tracebacks = values.flag("tracebacks", tracebacks)
        self._routes = Routes()
        if ingresses_of(app).setdefault(self.source.name, self) is not self:
            raise ConfigurationError(
                f"{self.source.name!r} has an Ingress already, and each would bury the other's "
                "envelopes. Put all its routes on one."
            )
        answering.prepare_workers(app)
        app.steps["worker"].add(Dispatchers)

    def route(self, service: str, method: str, task: Task | str, **options: Any) -> None:
        """The task gets the payload as its one argument. `"*"` matches any service or method."""
        self._routes.add(service, method, Route(task, options))

    def bind(self, service: ServiceDescriptor, handlers: object, **task_options: Any) -> None:
        """Make a task of each method of `handlers` that the protobuf service names."""
        for method, route in services.routes_for(
            self.app, self.source.name, service, handlers, task_options
        ):
            self._routes.add(service.full_name, method, route)

    def run(
        self, stop: threading.Event | None = None, *, until_empty: bool = False
    ) -> dict[str, int]:
        """Dispatch, or stand by, until `stop` is set. Returns a count of each outcome.

        With `until_empty` it also returns once the source is drained, and raises any failure
        instead of trying again.
        """
        name = self.source.name
        dispatch = MailboxDispatch(MailboxScripts(apps.link_of(self.app).store, name))
        with self.app.connection_for_write() as connection:
            enqueuer = Enqueuer(
                self.app, name, self._routes, self._tracebacks, dispatch, connection
            )
            dispatcher = Dispatcher(self.source, enqueuer, stop or threading.Event())
            dispatcher.run(until_empty)
        return dict(dispatcher.outcomes)


def ingresses_of(app: Celery) -> dict[str, Ingress]:
    """By the names of their sources."""
    ingresses: dict[str, Ingress] = vars(apps.behind(app)).setdefault("_watermarks_ingresses", {})
    return ingresses


class Dispatchers(bootsteps.StartStopStep):  # type: ignore[misc]
    """Runs a thread for each ingress, beside the worker's own loop."""

    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, worker: Any) -> None:
        if any(ingress.in_workers for ingress in ingresses_of(worker.app).values()):
            # Another broker is a mistake to hear of now, not from a thread that has died.
            apps.link_of(worker.app)
        # By then every step has forked its processes, which must not copy a thread's locks.
        self._worker = worker
        signals.worker_ready.connect(self._start_threads)

    def _start_threads(self, sender: Any, **_: Any) -> None:
        if (worker := self._worker) is not sender.controller:
            return
        for name, ingress in ingresses_of(worker.app).items():
            if ingress.in_workers:
                thread = threading.Thread(
                    target=ingress.run, args=(self._stop,), name=f"ingress {name}", daemon=True
                )
                thread.start()
                self._threads.append(thread)

    def close(self, worker: Any) -> None:
        self._stop.set()

    def stop(self, worker: Any) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(_STOP_PATIENCE)

    terminate = stop
