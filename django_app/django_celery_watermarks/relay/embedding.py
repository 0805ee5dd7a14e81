"""Runs the relay inside a worker."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
from typing import Any

from celery import Celery, bootsteps
from django import db

from django_celery_watermarks import conf
from django_celery_watermarks.relay.service import Service

logger = logging.getLogger("celery_watermarks")

_PATIENCE_SECONDS = 15
_WATCH_SECONDS = 1.0


def add_to_worker(sender: Any, **_: Any) -> None:
    """Receives `worker_init`."""
    sender.app.steps["worker"].add(RelayStep)


class RelayStep(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.components:Pool",)

    def include_if(self, worker: Any) -> bool:
        return conf.options().relay_in_workers and conf.owns_outbox(worker.app)

    def create(self, worker: Any) -> Any:
        forks = any(kind.__module__.endswith(".prefork") for kind in worker.pool_cls.__mro__)
        if forks and hasattr(os, "fork"):
            return _Child(worker)
        return _Threads(worker.app)

    def register_with_event_loop(self, worker: Any, hub: Any) -> None:
        # The loop drops its timers when it reconnects to the broker.
        if isinstance(self.obj, _Child):
            self.obj.watch_with(hub.timer)

    def terminate(self, worker: Any) -> None:
        self.stop(worker)


class _Threads:
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._service: Service | None = None

    def start(self) -> None:
        self._service = Service(self._app, conf.databases())
        self._service.start()

    def stop(self) -> None:
        if self._service:
            self._service.stop(_PATIENCE_SECONDS)


class _Child:
    """A pool that forks would copy a thread's open transaction, and its locks, into each child."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._process: Any = None
        self._watch: Any = None

    def start(self) -> None:
        self._fork()
        self.watch_with(self._worker.timer)

    def watch_with(self, timer: Any) -> None:
        if self._watch:
            self._watch.cancel()
        self._watch = timer.call_repeatedly(_WATCH_SECONDS, self._replace_if_dead)

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.terminate()
            process.join(_PATIENCE_SECONDS)
            process.kill()

    def _replace_if_dead(self) -> None:
        if self._process and not self._process.is_alive():
            logger.error("The relay ended with code %s. Starting another.", self._process.exitcode)
            self._fork()

    def _fork(self) -> None:
        db.connections.close_all()
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(self._worker.app, os.getpid()), name="Relay", daemon=True
        )
        self._process.start()


def _serve(app: Celery, parent: int) -> None:
    signal.set_wakeup_fd(-1)
    # The worker's own handlers would restart it, or shut its pool down, from this process.
    for number in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    Service(app, conf.databases()).run(is_wanted=lambda: os.getppid() == parent)
