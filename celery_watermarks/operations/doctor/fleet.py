"""Checks that what is accepted will be run."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from celery import Celery

from celery_watermarks import apps, units
from celery_watermarks.facts import QueueStatus, State
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.operations.doctor.findings import Finding, Level
from celery_watermarks.operations.queues import queues_in_settings, unattended
from celery_watermarks.store.stock.stranded import stranded
from celery_watermarks.wording import some_of
from celery_watermarks.worker.guarantees import tasks_at_risk


def check_acks(app: Celery) -> Iterator[Finding]:
    try:
        app.loader.import_default_modules()
    except Exception as error:
        problem = (
            f"Importing the app's tasks raised {type(error).__name__}, so some are not checked."
        )
        yield Finding("acks", "warning", problem, "Start a worker to see the traceback.")
    early, unrecovered = tasks_at_risk(app)
    if early or not (apps.own_tasks(app) or app.conf.task_acks_late):
        yield Finding(
            "acks",
            "warning",
            f"acks_late is off for {some_of(early) or 'this app'}. If its worker dies, a running "
            "task is not run again, and waits as a dead letter.",
            "Call install(app), and remove task_acks_late=False and acks_late=False.",
        )
    if unrecovered:
        yield Finding(
            "acks",
            "warning",
            f"reject_on_worker_lost is off for {some_of(unrecovered)}. A task whose pool process "
            "is killed is not run again.",
            "Call install(app), and remove task_reject_on_worker_lost=False.",
        )


def check_consumers(app: Celery, queues: Sequence[QueueStatus]) -> Iterator[Finding]:
    remedy = "Start a worker with -Q NAME, or correct the route."
    if waiting := [f"{q.name!r} ({q.ready:,} ready)" for q in queues if unattended(q)]:
        yield Finding("consumers", "error", f"No worker consumes {some_of(waiting)}.", remedy)
    # The default queue is configured whether or not the app has a use for it.
    named = queues_in_settings(app) if app.conf.task_queues else set()
    has_no_worker = not any(queue.consumers for queue in queues)
    idle = [
        repr(q.name)
        for q in queues
        if not (q.consumers or q.ready or q.paused or q.name.startswith(MAILBOX_PREFIX))
        and (q.bytes or q.name in named or has_no_worker)
    ]
    if idle:
        problem = f"No worker consumes {some_of(idle)}, where nothing is ready for now."
        yield Finding("consumers", "warning", problem, remedy)
    if paused := [repr(q.name) for q in queues if q.paused]:
        problem = f"An operator has paused {some_of(paused)}."
        yield Finding("consumers", "warning", problem, "Run `watermarks resume NAME`.")


def check_bindings(app: Celery, queues: Sequence[QueueStatus]) -> Iterator[Finding]:
    """A renamed queue stays bound, and fills with copies until it refuses every send."""
    named, exchanges = queues_in_settings(app), apps.link_of(app).store.exchanges
    declared = {
        queue.exchange.name for queue in apps.configured_queues(app).values() if queue.exchange
    }
    strays = {queue.name for queue in queues if not queue.consumers} - named
    for exchange in sorted(declared - {""}):
        bound = {binding.queue for binding in exchanges.route(exchange).bindings}
        for name in sorted(bound & strays - {exchange}):
            yield Finding(
                "bindings",
                "warning",
                f"Queue {name!r} is bound to exchange {exchange!r}, has no consumer, and is not "
                "in this app's settings. Once it is full, it refuses every send that it matches.",
                f"If a rename has left it behind, run `watermarks delete {shlex.quote(name)}`.",
            )


def check_dead_letters(queues: Sequence[QueueStatus]) -> Iterator[Finding]:
    remedy = "Replay or discard them with `watermarks dead`, or set max_dead_bytes to trim them."
    grades: tuple[tuple[State, Level, str], ...] = (
        ("saturated", "error", "take so much memory that new work is refused"),
        ("soft", "warning", "are past their soft mark"),
    )
    for state, level, effect in grades:
        found = [q for q in queues if q.dead_state == state]
        if names := [f"{q.name!r} ({units.size(q.dead_bytes)})" for q in found]:
            problem = f"The dead letters of {some_of(names)} {effect}."
            yield Finding("dead_letters", level, problem, remedy)


def check_stock_keys(app: Celery, queues: Sequence[QueueStatus]) -> Iterator[Finding]:
    names = [queue.name for queue in queues if not queue.name.startswith(MAILBOX_PREFIX)]
    if found := stranded(apps.link_of(app).store, app.conf.broker_transport_options, names):
        counts = [f"{count:,} for {queue!r}" for queue, count in found.items()]
        yield Finding(
            "stock_keys",
            "error",
            f"Messages wait in the stock Redis transport's keys, which no watermarks:// worker "
            f"reads: {some_of(counts)}.",
            "Run `watermarks migrate --from redis://...`, and find the producer that still has a "
            "redis:// URL.",
        )
