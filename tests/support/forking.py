"""Starts Python: by a fork of `tests.support.fork_server` where that makes no difference."""

import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from devtools import REPOSITORY
from devtools.processes import end, spawn
from tests.support.waiting import PATIENCE

# What a server imports for `python -m MODULE`. No more of Celery than that command does, since
# what Celery imports after an app is made may see our patches.
_IMPORTS = {
    "celery": (
        "celery.bin.celery",
        "billiard.pool",
        "kombu.transport.redis",
        "celery_watermarks.transport.transport",
        "celery_watermarks.outbox",
        "tests.support.ledger",
    ),
    "django": ("redis", "tests.support.ledger"),
}
_DJANGO_IMPORTS = ("django.core.management", "django.db.models", "django.urls", "psycopg")
# None of those imports reads these variables. A change in any other takes another server.
_READ_LATER = (
    *("TEST_", "PYTEST_", "SHOP_", "STORED_", "QUIT_", "CLOCK_SKEW", "AUTOSCALE_KEEPALIVE"),
    *("DJANGO_SETTINGS_MODULE", "PATH"),
)


def start_python(arguments, environment, stdout, stderr, cwd=REPOSITORY):
    """Returns a `Popen`, or something like one, that appends to the files at these two paths."""
    arguments = list(map(os.fspath, arguments))
    environment = {**environment, "C_FORCE_ROOT": "1", "PYTHONUNBUFFERED": "1"}
    with stdout.open("ab") as out, stderr.open("ab") as err:
        if _can_fork(arguments):
            return _Fork(arguments[1:], environment, [str(stdout), str(stderr)], str(cwd))
        command = [sys.executable, *arguments]
        return spawn(command, cwd=cwd, env=environment, stdout=out, stderr=err)


def run_python(arguments, environment, cwd=REPOSITORY):
    """Runs it to its end, and returns a `CompletedProcess` with its output as text."""
    with TemporaryDirectory() as directory:
        output = [Path(directory, kind) for kind in ("out", "err")]
        process = start_python(arguments, environment, *output, cwd)
        try:
            code = process.wait(PATIENCE)
        finally:
            kill_group(process)
        return subprocess.CompletedProcess(arguments, code, *(file.read_text() for file in output))


def kill_group(process):
    """SIGKILL for what `start_python` has returned, and for its children. Safe to repeat."""
    if isinstance(process, _Fork):
        process.end()
    else:
        end(process)


def _can_fork(arguments):
    if sys.platform != "linux" or os.environ.get("TEST_NO_FORKS"):
        return False
    # A green pool patches the standard library before it imports anything.
    is_green = any(argument.endswith(("gevent", "eventlet")) for argument in arguments)
    return arguments[0] == "-m" and arguments[1] in _IMPORTS and not is_green


def _server_for(module, environment):
    imports = _IMPORTS[module]
    if "DJANGO_SETTINGS_MODULE" in environment:
        imports += _DJANGO_IMPORTS
    variables = (item for item in environment.items() if not item[0].startswith(_READ_LATER))
    return _server(imports, frozenset(variables))


@functools.cache
def _server(imports, variables):
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-m", "tests.support.fork_server", *imports]
        spawn(command, cwd=REPOSITORY, env=dict(variables), stdin=theirs, stdout=subprocess.DEVNULL)
    return ours


class _Fork:
    """As much of `Popen` as tests use. The server sends a line with the pid, then the exit code."""

    def __init__(self, arguments, environment, output, cwd):
        self.args = arguments
        self.returncode = None
        self._connection, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server_for(arguments[0], environment), [b"."], [theirs.fileno()])
        request = {"arguments": arguments, "environment": environment, "output": output, "cwd": cwd}
        self._connection.sendall(json.dumps(request).encode() + b"\n")
        self._lines = self._connection.makefile("rb", buffering=0)
        self.pid = int(self._lines.readline())

    def wait(self, timeout=None):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._connection, select.POLLIN)
            if not poller.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self._lines.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def end(self):
        if not self._lines.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.wait()
            self._lines.close()
            self._connection.close()
