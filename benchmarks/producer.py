"""For each line of its input, a job and a count, sends tasks and prints the seconds it took."""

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


JOBS = {
    "backlog": send_backlog,
    "last": lambda _: stamp.delay("last"),
    "stamps": stamps,
    "delay": delay,
    "groups": groups,
    "feed": fed,
    "refused": _to_queue("full"),
    "accepted": _to_queue("free"),
}

if __name__ == "__main__":
    for job, count in map(str.split, sys.stdin):
        started = time.perf_counter()
        JOBS[job](int(count))
        print(time.perf_counter() - started, flush=True)
