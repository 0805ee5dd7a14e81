"""A TCP proxy on loopback that loses what a bad network loses."""

import socket
import threading
from contextlib import suppress

from devtools.servers import HOST


class Proxy:
    def __init__(self, upstream_port):
        self._upstream = (HOST, upstream_port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._drops = []
        self._lock = threading.Lock()
        self.dropped = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        _close(self._listener)
        self.cut()

    def drop_reply_to(self, marker, before_cut=lambda: None):
        """Let Redis run the next request that holds these bytes, then cut instead of replying."""
        self._drops.append((marker, before_cut))

    def cut(self):
        for end in list(self._sockets):
            _close(end)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._upstream)
                except OSError:
                    _close(client)
                    continue
                self._sockets |= {client, server}
                doomed = []
                for pump in (self._pump_requests, self._pump_replies):
                    threading.Thread(
                        target=pump, args=(client, server, doomed), daemon=True
                    ).start()

    def _pump_requests(self, client, server, doomed):
        with suppress(OSError):
            while data := client.recv(65536):
                with self._lock:
                    if self._drops and self._drops[0][0] in data:
                        doomed.append(self._drops.pop(0)[1])
                server.sendall(data)
        self._end(client, server)

    def _pump_replies(self, client, server, doomed):
        with suppress(OSError):
            while data := server.recv(65536):
                # A request for a script that Redis lacks has not run, and will come again.
                if doomed and not data.startswith(b"-NOSCRIPT"):
                    doomed[0]()
                    self.dropped += 1
                    break
                client.sendall(data)
        self._end(client, server)

    def _end(self, *ends):
        for end in ends:
            self._sockets.discard(end)
            _close(end)


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
