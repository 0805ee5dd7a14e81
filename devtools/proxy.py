"""A TCP proxy on loopback that loses what a bad network loses."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from devtools.servers import HOST

FAULTS = ("cut request", "cut reply", "lose request", "lose reply", "delay request")
"""A cut closes the connection. After a loss it stays open and silent, as a half-open one does.
A delayed request reaches Redis at `deliver_delayed`, long after its sender has given up."""


@dataclass
class _Trap:
    matches: Callable[[bytes], bool]
    fault: str
    before_cut: Callable[[], None] = lambda: None


@dataclass(eq=False)
class _Pair:
    client: socket.socket
    server: socket.socket
    silent: bool = False
    trap: _Trap | None = None
    delayed: list[bytes] = field(default_factory=list)


class Proxy:
    def __init__(self, upstream_port):
        self._upstream = (HOST, upstream_port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._pairs = set()
        self._traps = []
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self._flowing.set()
        self.dropped = 0
        """How many of the faults that were set have happened."""

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        _close(self._listener)
        self.cut()
        self.resume()

    def break_at(self, matches, fault):
        """Do one of `FAULTS` to the next request for which `matches(bytes)` is true."""
        assert fault in FAULTS
        self._traps.append(_Trap(matches, fault))

    def drop_reply_to(self, marker, before_cut=lambda: None):
        """Let Redis run the next request that holds these bytes, then cut instead of replying."""
        self._traps.append(_Trap(lambda data: marker in data, "cut reply", before_cut))

    def halve_reply_to(self, marker):
        """Pass on half of the reply to the next request that holds these bytes, and no more."""
        self._traps.append(_Trap(lambda data: marker in data, "halve reply"))

    def cut(self):
        for pair in list(self._pairs):
            self._end(pair)

    def lead_to(self, upstream_port):
        """Put another server behind the same address."""
        self._upstream = (HOST, upstream_port)
        self.cut()

    def silence(self):
        """Leave every present connection half-open. New ones work."""
        for pair in list(self._pairs):
            pair.silent = True

    def stall(self):
        """Hold back all traffic, that of new connections too, until `resume`."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def deliver_delayed(self):
        for pair in list(self._pairs):
            if pair.delayed:
                pair.server.sendall(b"".join(pair.delayed))
                pair.delayed.clear()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    pair = _Pair(client, socket.create_connection(self._upstream))
                except OSError:
                    _close(client)
                    continue
                self._pairs.add(pair)
                for end in (pair.client, pair.server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for pump in (self._pump_requests, self._pump_replies):
                    threading.Thread(target=pump, args=(pair,), daemon=True).start()

    def _pump_requests(self, pair):
        with suppress(OSError):
            while data := pair.client.recv(65536):
                self._flowing.wait()
                with self._lock:
                    # After NOSCRIPT the same request comes again, to the trap that is set.
                    is_free = not (pair.silent or pair.trap)
                    if is_free and self._traps and self._traps[0].matches(data):
                        pair.trap = self._traps.pop(0)
                if pair.trap and pair.trap.fault.endswith("request"):
                    if pair.trap.fault == "delay request":
                        pair.delayed.append(data)
                    self._spring(pair)
                elif not pair.silent:
                    pair.server.sendall(data)
        if not pair.silent:
            self._end(pair)

    def _pump_replies(self, pair):
        with suppress(OSError):
            while data := pair.server.recv(65536):
                self._flowing.wait()
                # A request for a script that Redis lacks has not run, and will come again.
                if pair.trap and not data.startswith(b"-NOSCRIPT"):
                    if pair.trap.fault == "halve reply":
                        pair.client.sendall(data[: len(data) // 2])
                    self._spring(pair)
                elif not pair.silent:
                    pair.client.sendall(data)
        if not pair.silent:
            self._end(pair)

    def _spring(self, pair):
        trap, pair.trap, pair.silent = pair.trap, None, True
        trap.before_cut()
        self.dropped += 1
        if trap.fault.startswith("cut"):
            self._end(pair)

    def _end(self, pair):
        self._pairs.discard(pair)
        _close(pair.client)
        _close(pair.server)


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
