"""`python -m benchmarks.producer JOB COUNT` sends tasks, and prints how many a second."""

import sys
import time
from contextlib import suppress

from celery import group

from benchmarks.app import PEER, noop, send_backlog, stamp
from celery_watermarks import QueueSaturated


def delay(count):
    for number in range(count):
        noop.delay(number)


def groups(count):
    for _ in range(count // 1000):
        group([noop.s(number) for number in range(1000)]).delay()


def fed(count):
    """A peer has no `feed`, so it sends the same signatures one by one."""
    signatures = (noop.s(number) for number in range(count))
    if PEER == "watermarks":
        from celery_watermarks import feed

        feed(signatures)
    else:
        for signature in signatures:
            signature.delay()


def _to_queue(queue):
    def send(count):
        for number in range(count):
            with suppress(QueueSaturated):
                noop.apply_async([number], queue=queue)

    return send


def stamps(count):
    """Far enough apart for the worker to go idle."""
    for _ in range(count):
        time.sleep(0.005)
        stamp.delay(time.monotonic())


TIMED = {
    "delay": delay,
    "groups": groups,
    "feed": fed,
    "refused": _to_queue("full"),
    "accepted": _to_queue("free"),
}

if __name__ == "__main__":
    job, *numbers = sys.argv[1], *map(int, sys.argv[2:])
    if job in TIMED:
        TIMED[job](1000)
        started = time.perf_counter()
        TIMED[job](*numbers)
        print(numbers[0] / (time.perf_counter() - started))
    else:
        {"backlog": send_backlog, "stamps": stamps}[job](*numbers)
