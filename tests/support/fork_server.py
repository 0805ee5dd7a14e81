"""Forks `python -m` commands from a process that has imported the modules in its arguments.

Those imports are most of what a worker's start costs, and come before it reads an argument or a
setting. The server's standard input is a socket, over which it is sent one connection for each
command. `tests.support.forking` is the other end.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module


def serve():
    """Returns only in a fork, with the connection that asks for it."""
    requests = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        connection = socket.socket(fileno=descriptors[0])
        if not os.fork():
            requests.close()
            return connection
        connection.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def watch(pid, connection):
    """Report the command's exit code, and kill its process group when the connection closes."""

    def report():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            connection.sendall(b"%d\n" % code)

    reporter = threading.Thread(target=report)
    reporter.start()
    with suppress(OSError):
        connection.recv(1)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    reporter.join()
    os._exit(0)


def main():
    for module in sys.argv[1:]:
        import_module(module)
    gc.freeze()
    with serve() as connection:
        # The watcher has a session of its own, so that it outlives the server.
        os.setsid()
        with connection.makefile() as lines:
            request = json.loads(lines.readline())
        if pid := os.fork():
            watch(pid, connection)
        os.setsid()
        for descriptor, path in enumerate([os.devnull, *request["output"]]):
            opened = os.open(path, os.O_WRONLY | os.O_APPEND if descriptor else os.O_RDONLY)
            os.dup2(opened, descriptor)
            os.close(opened)
        connection.sendall(b"%d\n" % os.getpid())
    os.environ.clear()
    os.environ.update(request["environment"])
    os.chdir(request["cwd"])
    sys.path[0] = request["cwd"]
    sys.argv[:] = request["arguments"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
