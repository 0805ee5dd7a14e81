"""What one Redis core carries, when its clients cost next to nothing.

It records the calls of a real producer and a real worker. Many connections then repeat them at
once, each in a database of its own and one call at a time, as a fleet would.
"""

import codecs
import re
import selectors
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import hiredis
from celery import Celery

from celery_watermarks import queue_status
from devtools.servers import HOST

_DATABASES = range(1, 16)
_END = b"the end of the recording"
_WORD = re.compile(rb'"((?:[^"\\]|\\.)*)"')


def capacity(trial, count=2_000):
    calls = _record(trial, count)
    busy, began = trial.redis_seconds(), time.perf_counter()
    _replay(trial.port, calls)
    seconds, busy = time.perf_counter() - began, trial.redis_seconds() - busy
    if any(_depth(trial, database) for database in _DATABASES):
        raise RuntimeError("The recorded calls did not drain the queues that they filled.")
    return {
        "one Redis core, saturated (tasks a second)": count * len(_DATABASES) / seconds,
        "Redis's share of that core (%)": 100 * busy / seconds,
    }


def _depth(trial, database):
    with Celery(broker=f"watermarks://{HOST}:{trial.port}/{database}") as app:
        return queue_status(app, "celery").depth


def _record(trial, count):
    """The calls of scripts that send and drain so many tasks, packed, in Redis's order."""
    with socket.create_connection((HOST, trial.port)) as monitor, ThreadPoolExecutor() as threads:
        monitor.sendall(b"MONITOR\r\n")
        lines = monitor.makefile("rb")
        lines.readline()
        calls = threads.submit(list, _script_calls(lines))
        try:
            trial.produce("backlog", count)
            trial.start_worker("prefork")
            trial.stamps(until=lambda stamps: "last" in stamps)
            trial.stop_worker()
        finally:
            trial.redis.echo(_END)
        return calls.result()


def _script_calls(lines):
    for line in lines:
        if _END in line:
            return
        if b'] "EVALSHA" ' in line:
            words = [codecs.escape_decode(word)[0] for word in _WORD.findall(line)]
            yield hiredis.pack_command(tuple(words))


def _replay(port, calls):
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for database in _DATABASES:
            client = stack.enter_context(socket.create_connection((HOST, port)))
            client.sendall(b"SELECT %d\r\n" % database)
            selector.register(client, selectors.EVENT_READ, (hiredis.Reader(), iter(calls)))
        while selector.get_map():
            for key, _ in selector.select():
                client, (reader, remaining) = key.fileobj, key.data
                reader.feed(client.recv(1 << 16))
                if (reply := reader.gets()) is False:
                    continue
                if isinstance(reply, Exception):
                    raise reply
                if call := next(remaining, None):
                    client.sendall(call)
                else:
                    selector.unregister(client)
