"""`python -m benchmarks.distance PORT UPSTREAM` adds a millisecond to each round trip."""

import selectors
import socket
import sys
import time
from collections import deque
from contextlib import suppress

from devtools.servers import HOST

DELAY = 0.001


def serve(port, upstream_port):
    listener = socket.create_server((HOST, port))
    # Unlike epoll, select takes a timeout finer than a millisecond.
    selector = selectors.SelectSelector()
    selector.register(listener, selectors.EVENT_READ)
    in_flight = deque()
    print("listening", flush=True)
    while True:
        timeout = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else None
        for key, _ in selector.select(timeout):
            if key.fileobj is listener:
                client, server = (
                    listener.accept()[0],
                    socket.create_connection((HOST, upstream_port)),
                )
                for end, other, delayed in ((client, server, True), (server, client, False)):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    selector.register(end, selectors.EVENT_READ, (other, delayed))
                continue
            (other, delayed), data = key.data, b""
            with suppress(OSError):
                data = key.fileobj.recv(1 << 18)
            if not data:
                selector.unregister(key.fileobj)
            if delayed:
                in_flight.append((time.monotonic() + DELAY, other, data))
            else:
                _pass_on(other, data)
        while in_flight and in_flight[0][0] <= time.monotonic():
            _pass_on(*in_flight.popleft()[1:])


def _pass_on(end, data):
    with suppress(OSError):
        end.sendall(data) if data else end.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
