"""One peer's broker, with real workers and a sender."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.flow import records
from benchmarks.trial import Trial
from devtools import REPOSITORY
from devtools.processes import end, spawn

_PATIENCE = 180


class Order(NamedTuple):
    """One send, for sender.py."""

    task: str
    argument: float
    """The seconds that it sleeps, or its key."""
    tenant: str | None = None
    at: float = 0
    """Not before this time."""


class Fleet(ExitStack):
    """`limits` and `options` reach only `watermarks://`."""

    def __init__(self, peer, limits=None, rabbitmq_port=None, **options):
        super().__init__()
        self.peer, self.workers = peer, []
        trial = self.enter_context(Trial(peer, rabbitmq_port))
        self.redis, self.port = trial.redis, trial.port
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="flow-")))
        self._log = self.enter_context((self._directory / "log").open("ab"))
        self._environment = {
            **os.environ,
            "BENCHMARK_URL": trial.url(trial.port),
            "BENCHMARK_DIRECTORY": str(self._directory),
            "BENCHMARK_OPTIONS": json.dumps({"watermarks": {"*": limits}, **options}),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._sender = self._start("benchmarks.flow.sender", **pipes)
        self.send([])

    def start_workers(self, number, pool="prefork", concurrency=2):
        command = ["celery", "-A", "benchmarks.flow.app", "worker", f"--pool={pool}"]
        command += [f"--concurrency={concurrency}"]
        command += ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        for _ in range(number):
            name = f"--hostname=worker{len(self.workers)}"
            self.workers.append(self._start(*command, name, stdout=self._log))
        ready = [self._directory / f"ready-{worker.pid}" for worker in self.workers]
        self.wait_until(lambda: all(path.exists() for path in ready))

    def kill_worker(self):
        end(self.workers.pop())

    def freeze(self):
        for worker in self.workers:
            os.killpg(worker.pid, signal.SIGSTOP)

    def thaw(self):
        for worker in self.workers:
            os.killpg(worker.pid, signal.SIGCONT)

    def begin_sending(self, orders):
        print(json.dumps(list(orders)), file=self._sender.stdin, flush=True)

    def finish_sending(self):
        if not self._sender.stdout.readline():
            self._fail("Its sender ended")

    def send(self, orders):
        self.begin_sending(orders)
        self.finish_sending()

    def sends(self):
        """Each is at the index of its number."""
        return records.read(self._directory, records.Send)

    def runs(self):
        """By their starts."""
        return sorted(records.read(self._directory, records.Run), key=lambda run: run.started)

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if any(worker.poll() is not None for worker in self.workers):
                self._fail("A worker ended")
            if time.monotonic() > deadline:
                self._fail(f"Nothing came of {_PATIENCE} s")
            time.sleep(0.1)

    def _start(self, *arguments, **options):
        options |= {"cwd": REPOSITORY, "env": self._environment, "stderr": self._log}
        process = self.enter_context(spawn([sys.executable, "-m", *arguments], **options))
        self.callback(end, process)
        return process

    def _fail(self, text):
        raise RuntimeError(f"{self.peer}: {text}:\n{(self._directory / 'log').read_text()}")
