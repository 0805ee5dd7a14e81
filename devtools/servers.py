"""Throwaway servers on free loopback ports."""

import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, TypeVar

from devtools.processes import end, spawn
from devtools.programs import fetch_program, find_program

HOST = "127.0.0.1"

_PORT_ATTEMPTS = 10

_Server = TypeVar("_Server", bound="Server")

RELEASES = {
    "redis-7.0": ("redis-server", "redis-server 7.0.*"),
    "redis-8": ("redis-server", "redis-server 8.*"),
    "valkey": ("valkey-server", "valkey-server"),
}


class ServerError(RuntimeError):
    """A server did not start. The message holds its log."""


def free_port() -> int:
    """A loopback port that is free now. Another process may still take it first."""
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def redis_program(release: str | None = None) -> Path:
    """One of `RELEASES`, or else whichever Redis is at hand."""
    name, package = RELEASES[release or "redis-8"]
    return (fetch_program if release else find_program)(name, package=package)


class Server(ABC):
    """A process in a temporary directory. Leaving the `with` block ends it and removes that."""

    _ready_text = "ready to accept connections"
    _stop_signal = signal.SIGTERM
    _patience_seconds = 30

    def __init__(self, prefix: str) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=prefix))
        self._log = self.directory / "server.log"
        self._process: subprocess.Popen[Any] | None = None

    def __enter__(self: _Server) -> _Server:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    @abstractmethod
    def start(self) -> None:
        """Return once the server accepts connections. A restart keeps the port and the data."""

    def stop(self) -> None:
        """Send the signal that stops it, and wait."""
        if self._process is None:
            return
        try:
            self._signal(self._stop_signal)
            self._process.wait(self._patience_seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        """Crash (SIGKILL)."""
        if self._process is not None:
            end(self._process)
            self._process = None

    def _signal(self, number: signal.Signals) -> None:
        assert self._process is not None
        self._process.send_signal(number)

    def _launch(self, command: list[str], **options: Any) -> bool:
        self.kill()
        with self._log.open("wb") as log:
            self._process = spawn(command, stdout=log, stderr=log, **options)

        # Its own log, not a PING, says that it is up: whoever took the port would answer a PING.
        deadline = time.monotonic() + self._patience_seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            if self._ready_text in self._read_log().lower():
                return True
            time.sleep(0.005)
        self.kill()
        return False

    def _read_log(self) -> str:
        return self._log.read_text(errors="replace")


class RedisServer(Server):
    """A `redis-server`, without persistence unless the arguments ask; `stop` then saves the data.

    With `tls`, the port speaks nothing else.
    """

    def __init__(self, *extra_args: str, release: str | None = None, tls: bool = False) -> None:
        super().__init__("redis-")
        self.port = 0  # chosen by the first start
        self._extra_args = extra_args
        self._release = release
        self._tls = tls

    def start(self) -> None:
        """Does nothing if it is running."""
        if self._process is not None and self._process.poll() is None:
            return
        for _ in range(_PORT_ATTEMPTS):
            port = self.port or free_port()
            if self._launch([str(redis_program(self._release)), *self._arguments(port)]):
                self.port = port
                return
            if "already in use" not in self._read_log():
                break
            time.sleep(0.2)
        raise ServerError(f"redis-server did not start on port {port}:\n{self._read_log()}")

    def freeze(self) -> None:
        """Stop answering (SIGSTOP) with every connection left open, until `thaw`."""
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def _arguments(self, port: int) -> list[str]:
        ports = ["--port", "0", "--tls-port"] if self._tls else ["--port"]
        # `--save` accumulates, so the default would spoil a caller's own.
        saving = [] if "--save" in self._extra_args else ["--save", ""]
        place = ["--bind", HOST, *ports, str(port), "--dir", str(self.directory)]
        return [*place, *saving, *self._extra_args]
