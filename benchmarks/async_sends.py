"""`python -m benchmarks.async_sends`: 100 coroutines that await `adelay()`, beside `delay()`.

Each sender is a process with a Redis of its own. They take short turns, so that a change in the
machine's speed reaches all alike.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

from devtools import REPOSITORY
from devtools.processes import end, spawn
from devtools.servers import HOST, RedisServer, free_port

COROUTINES = 100
TURN_SECONDS = 0.3
# Each sender's peer, and how it sends.
SENDERS = {
    "stock delay()": ("stock", "sync"),
    "our delay()": ("watermarks", "sync"),
    "adelay()": ("watermarks", "asyncio"),
    "adelay(), uvloop": ("watermarks", "uvloop"),
}
TARGETS = {"beside Redis": 1.5, "1 ms away": 5}


class Turn(NamedTuple):
    rate: float
    microseconds: float
    """Of the sender's CPU, for one send."""


def serve(how):
    """For each line of its input, sends for one turn and prints its rate and its CPU for a send."""
    from benchmarks.app import noop

    def send(until):
        sent = 0
        while time.perf_counter() < until:
            noop.delay(sent := sent + 1)
        return sent

    async def send_async(until):
        sent = 0
        while time.perf_counter() < until:
            await noop.adelay(sent := sent + 1)
        return sent

    async def send_together(until):
        return sum(await asyncio.gather(*(send_async(until) for _ in range(COROUTINES))))

    loop = (__import__("uvloop") if how == "uvloop" else asyncio).new_event_loop()
    for _ in sys.stdin:
        began, spent = time.perf_counter(), time.process_time()
        until = began + TURN_SECONDS
        sent = send(until) if how == "sync" else loop.run_until_complete(send_together(until))
        seconds, spent = time.perf_counter() - began, time.process_time() - spent
        print(sent / seconds, 1e6 * spent / sent, flush=True)


def start(stack, *arguments, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", *map(str, arguments)]
    process = spawn(command, cwd=REPOSITORY, env={**os.environ, **variables}, **pipes)
    stack.enter_context(process)
    stack.callback(end, process)
    return process


def start_sender(stack, peer, how, is_far):
    port = stack.enter_context(RedisServer()).port
    if is_far:
        port, upstream = free_port(), port
        start(stack, "benchmarks.distance", port, upstream).stdout.readline()
    url = f"{'redis' if peer == 'stock' else peer}://{HOST}:{port}/0"
    return start(stack, __spec__.name, "--serve", how, BENCHMARK_PEER=peer, BENCHMARK_URL=url)


def take_turn(sender):
    print(file=sender.stdin, flush=True)
    return Turn(*map(float, sender.stdout.readline().split()))


def measure(is_far, turns):
    """Each sender's turns. The first only warms it up."""
    with ExitStack() as stack:
        senders = {name: start_sender(stack, *kind, is_far) for name, kind in SENDERS.items()}
        rounds = [list(map(take_turn, senders.values())) for _ in range(turns + 1)]
    return dict(zip(senders, zip(*rounds[1:], strict=True), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=30)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
        return
    for (where, target), is_far in zip(TARGETS.items(), (False, True), strict=True):
        print(f"{where} (the target for adelay is {target} times stock); medians of the turns")
        turns = measure(is_far, options.turns)
        for name, own in turns.items():
            pairs = zip(own, turns["stock delay()"], strict=True)
            ratios = [one.rate / stock.rate for one, stock in pairs]
            rate, microseconds = map(median, zip(*own, strict=True))
            print(
                f"  {name:<17}{rate:7,.0f} a second, {median(ratios):5.2f} times stock "
                f"({min(ratios):.2f} to {max(ratios):.2f}), {microseconds:4.0f} µs of CPU each"
            )


if __name__ == "__main__":
    main()
