"""A throwaway RabbitMQ on loopback."""

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from devtools.processes import end, spawn
from devtools.programs import fetch_program
from devtools.servers import HOST, free_port


@contextmanager
def running_rabbitmq():
    """Gives its port."""
    program, port = fetch_program("rabbitmq-server", package="rabbitmq-server"), free_port()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rabbitmq-")))
        (home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{port}\n"
            f"distribution.listener.interface = {HOST}\n"
            # Celery's remote control declares such queues.
            "deprecated_features.permit.transient_nonexcl_queues = true\n"
        )
        environment = {
            **os.environ,
            "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_NODENAME": "benchmark@localhost",
            "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(home / "data"),
            "RABBITMQ_LOG_BASE": str(home),
        }
        log = stack.enter_context((home / "output").open("wb"))
        # Erlang would start this daemon by itself, and leave it running.
        for command in ([program.parent / "epmd"], [program]):
            process = spawn(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
            stack.callback(end, process)
        deadline = time.monotonic() + 120
        while "completed with" not in (said := (home / "output").read_text()):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"RabbitMQ did not start:\n{said}")
            time.sleep(0.2)
        yield port
