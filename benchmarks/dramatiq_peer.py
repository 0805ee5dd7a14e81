"""Dramatiq on Redis, running the same functions as Celery's peers."""

import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker


def worker_command(pool):
    """With as many processes as Celery's pool runs tasks in, and its default of 8 threads each.

    Fewer would be unfair: it prefetches two messages a thread, and sleeps whenever it has them all.
    """
    processes = 2 if pool == "prefork" else 1
    return [sys.executable, "-m", "dramatiq", "benchmarks.app", f"--processes={processes}"]


def actors_for(url, *tasks):
    """An actor for each Celery task, which `delay` sends as it does the task."""
    dramatiq.set_broker(RedisBroker(url=url))
    actors = [dramatiq.actor(task.run, actor_name=task.name) for task in tasks]
    for actor in actors:
        actor.delay = actor.send
    return actors
