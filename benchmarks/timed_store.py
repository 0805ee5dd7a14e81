"""A store for a benchmark, which can time each script that it runs.

SLOWLOG's times include whatever the machine did instead of running Redis, and Redis's CPU time
includes reading the request. Each is an upper bound, so a call is judged by the lesser.
"""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from celery_watermarks.store import Store
from celery_watermarks.store.redis.address import Address
from celery_watermarks.store.redis.node import Call, Node
from celery_watermarks.store.redis.server import Endpoint, command
from celery_watermarks.transport.options import read_options
from devtools.servers import HOST

_CPU = re.compile(rb"used_cpu_(?:sys|user)_main_thread:([\d.]+)")

# The milliseconds of each call of each script.
times: dict[str, list[float]] = defaultdict(list)


class TimedNode(Node):
    def exchange(self, calls: Sequence[Call], *, asking: bool = False) -> list[Any]:
        return [self._time(call) for call in calls]

    def _time(self, call: Call) -> Any:
        if call.script:
            # Otherwise a script's first run would come after the commands that measure it.
            super().exchange([command("SCRIPT", "LOAD", call.script.source)])
        cpu, reset = command("INFO", "cpu"), command("SLOWLOG", "RESET")
        _, before = super().exchange([reset, cpu])
        reply, after, log = super().exchange([call, cpu, command("SLOWLOG", "GET", -1)])
        if call.script:
            spent = sum(map(float, _CPU.findall(after))) - sum(map(float, _CPU.findall(before)))
            microseconds = max((entry[2] for entry in log), default=0)
            times[call.script.name].append(min(microseconds / 1000, spent * 1000))
        return reply


class TimedEndpoint(Endpoint):
    def new_connector(self) -> Node:
        return TimedNode(self)


def open_store(port: int, limits: dict[str, Any], *, timed: bool = False, **options: Any) -> Store:
    options |= {"socket_timeout": 120, "watermarks": {"*": limits}}
    settings = read_options(Address("redis", HOST, port), options).store
    if timed:
        settings = dataclasses.replace(settings, endpoint=TimedEndpoint(**vars(settings.endpoint)))
    store = Store(settings, lambda event: None)
    if timed:
        store.session.server.run(command("CONFIG", "SET", "slowlog-log-slower-than", 100))
    return store
