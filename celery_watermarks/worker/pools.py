"""What the worker needs to know about Celery's pools, and to mend in prefork's list of jobs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

IN_PROCESS = frozenset({"eventlet", "gevent", "solo", "thread"})
"""The kinds that run tasks in the worker's main process."""

_KINDS = {f"celery.concurrency.{kind}": kind for kind in (*IN_PROCESS, "prefork")}


def kind_of(pool: Any) -> str:
    """The name of the module of Celery's that the pool derives from, or "" if there is none."""
    return _kind_of_class(pool.__class__)


@cache
def _kind_of_class(pool_class: type) -> str:
    modules = (base.__module__ for base in pool_class.__mro__)
    return next((_KINDS[module] for module in modules if module in _KINDS), "")


def slots_of(celery_consumer: Any) -> int:
    """How many tasks a worker can run at once, now or once it has scaled up. 0 after a stop."""
    pool = celery_consumer.pool
    if (kind := kind_of(pool)) == "solo":
        return 1
    if kind in ("gevent", "prefork") and pool._pool is None:
        return 0
    # On gevent `num_processes` counts the running tasks, and `limit` does not follow `grow`.
    size = pool._pool.size if kind == "gevent" else pool.num_processes
    autoscaler = getattr(celery_consumer.controller, "autoscaler", None)
    most = autoscaler.max_concurrency if autoscaler and hasattr(pool, "grow") else 0
    return int(max(size or 0, most))


def asynpool_of(pool: Any) -> Any:
    """The `AsynPool` inside a prefork pool that the event loop drives. Otherwise None."""
    inner = getattr(pool, "_pool", None)
    return inner if hasattr(inner, "_busy_workers") else None


@contextmanager
def keeping_sent_jobs(pool: Any) -> Iterator[None]:
    """Puts back the jobs that a flush of prefork forgets, though a child has them.

    At a reconnect or a shutdown Celery forgets those that children have not yet accepted. They run
    all the same, and their end would never be heard of. Celery 5.6 also forgets which children are
    busy, and 5.6.0 their jobs too.
    """
    inner = asynpool_of(pool)
    jobs = inner._cache.items() if inner else ()
    sent = {number: job for number, job in jobs if job._accepted or job._write_to}
    yield
    for number, job in sent.items():
        if not job.ready():
            inner._cache[number] = job
            if job._write_to and job._write_to._is_alive():
                inner._busy_workers.add(job._write_to.inqW_fd)


def discard_unsent_job(pool: Any, task_id: str) -> None:
    """Drops a job that prefork listed and could not pickle. A shutdown would wait for it."""
    jobs = getattr(getattr(pool, "_pool", None), "_cache", {})
    for job in list(jobs.values()):
        if job.correlation_id == task_id and not job._accepted and not job._scheduled_for:
            job.discard()
