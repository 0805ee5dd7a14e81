"""Celery with no broker I/O: a transport that hands a worker what that worker has sent."""

import os
from collections import deque

from kombu.transport import TRANSPORT_ALIASES, virtual

_backlog = deque()


def use_for(app):
    TRANSPORT_ALIASES["ceiling"] = f"{__name__}:Transport"
    app.conf.worker_enable_remote_control = False


class Channel(virtual.Channel):
    body_encoding = None

    def _put(self, queue, message, **_):
        if "BENCHMARK_BACKLOG" in os.environ:
            _backlog.append((queue, message))

    def _size(self, queue):
        return len(_backlog)


class Transport(virtual.Transport):
    Channel = Channel
    driver_type = driver_name = "ceiling"
    implements = virtual.Transport.implements.extend(asynchronous=True)

    def register_with_event_loop(self, connection, loop):
        always_readable, writer = os.pipe()
        os.write(writer, b"\0")
        loop.add_reader(always_readable, self._deliver_one)

    def _deliver_one(self):
        [consuming] = [channel for channel in self.channels if channel._consumers]
        if _backlog and consuming.qos.can_consume():
            queue, message = _backlog.popleft()
            self._deliver(message, queue)
        else:
            # Spinning would take a core, or the GIL, from the pool.
            os.sched_yield()
