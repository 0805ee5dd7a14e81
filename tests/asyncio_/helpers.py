import asyncio
import functools
import threading

from celery_watermarks.aio import pipelines
from tests.support.waiting import PATIENCE


def on_a_loop(test):
    """Lets an `async def` be a test."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 2 * PATIENCE))

    return run


async def until(condition):
    """As `wait_for`. It gets its turns only while nothing blocks the loop."""

    async def poll():
        while not (value := condition()):
            await asyncio.sleep(0.005)
        return value

    return await asyncio.wait_for(poll(), PATIENCE)


async def outcomes(sends):
    return await asyncio.gather(*sends, return_exceptions=True)


def started(sends):
    return [asyncio.ensure_future(send) for send in sends]


def our_threads():
    return [one for one in threading.enumerate() if one.name.startswith("watermarks-")]


def script_calls(client):
    return client.info("commandstats")["cmdstat_evalsha"]["calls"]


def reads(client):
    """How often Redis has read from a socket, which is about once for each round trip."""
    return client.info("stats")["total_reads_processed"]


def pipelines_in_use():
    return [one for of_link in list(pipelines._pipelines.values()) for one in of_link.values()]


def queued_for_redis():
    """How many sends wait behind a round trip that is under way."""
    return sum(len(pipeline._requests) for pipeline in pipelines_in_use())
