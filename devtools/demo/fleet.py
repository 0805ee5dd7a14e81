"""The demo's `celery worker` processes."""

import subprocess
import sys
from typing import Any

from devtools import REPOSITORY
from devtools.processes import end, spawn
from devtools.servers import RedisServer

NAMES = ("ada@demo", "bob@demo")
CONCURRENCY = 3


class Fleet:
    def __init__(self, server: RedisServer) -> None:
        self._server = server
        self._workers: dict[str, subprocess.Popen[Any]] = {}

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, *exc_info: object) -> None:
        for name in list(self._workers):
            self.kill(name)

    def start(self) -> None:
        command = [sys.executable, "-m", "celery", "-A", "devtools.demo.worker", "worker"]
        command += [f"--concurrency={CONCURRENCY}", "--without-mingle", "--without-gossip"]
        for name in NAMES:
            with (self._server.directory / f"{name}.log").open("wb") as log:
                self._workers[name] = spawn(
                    [*command, f"--hostname={name}"],
                    cwd=REPOSITORY,
                    stdout=log,
                    stderr=log,
                )

    def kill(self, name: str) -> None:
        """SIGKILL the worker and its pool."""
        end(self._workers.pop(name))

    def crashed(self) -> list[str]:
        """The workers that ended without being killed."""
        return [name for name, worker in self._workers.items() if worker.poll() is not None]

    def report(self, failure: str) -> None:
        for path in sorted(self._server.directory.glob("*@*.log")):
            lines = path.read_text(errors="replace").splitlines()[-20:]
            print(f"\nThe end of {path.stem}'s log:", *lines, sep="\n", file=sys.stderr)
        print(f"\nThe demo failed: {failure}.", file=sys.stderr)
