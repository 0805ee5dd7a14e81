"""Dramatiq on Redis, running the same functions as Celery's peers."""

import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

# Its processes and their threads, for each of Celery's pools.
_SHAPES = {"solo": (1, 1), "prefork": (2, 1), "threads": (1, 2)}


def worker_command(pool):
    processes, threads = _SHAPES[pool]
    options = [f"--processes={processes}", f"--threads={threads}"]
    return [sys.executable, "-m", "dramatiq", "benchmarks.app", *options]


def actors_for(url, *tasks):
    """An actor for each Celery task, which `delay` sends as it does the task."""
    dramatiq.set_broker(RedisBroker(url=url))
    actors = [dramatiq.actor(task.run, actor_name=task.name) for task in tasks]
    for actor in actors:
        actor.delay = actor.send
    return actors
