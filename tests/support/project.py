"""A user's Celery project: an app in this process, and real `celery` processes for the same app."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

from click.testing import CliRunner

from celery_watermarks import QueueSaturated, queue_status
from celery_watermarks.cli import watermarks
from devtools import REPOSITORY
from tests.support import app as app_module
from tests.support.forking import kill_group, run_python, start_python
from tests.support.waiting import PATIENCE, wait_for

POOLS = ("prefork", "solo", "threads", "gevent")

_numbers = itertools.count(1)


class Process:
    """Python, run with these arguments. Its log is a file in `directory`."""

    def __init__(self, name, arguments, environment, directory, cwd=REPOSITORY):
        self.name = name
        self._log = directory / f"{name}.log"
        self._log.write_bytes(b"")
        self.popen = start_python(arguments, environment, self._log, self._log, cwd)
        self.pid = self.popen.pid

    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log(), describe=self.log)

    def is_alive(self):
        return self.popen.poll() is None

    def kill(self):
        """SIGKILL, for its pool too."""
        kill_group(self.popen)

    def stop(self):
        """A warm shutdown."""
        self.popen.terminate()
        return self.popen.wait(PATIENCE)


class Project:
    """`project.add` is the task named `add`. The settings must be JSON."""

    def __init__(self, description, ledger, directory):
        self.description = description
        self.app = app_module.build(description)
        self.ledger = ledger
        self._directory = directory
        self._processes = []

    def __getattr__(self, name):
        try:
            return self.app.tasks[name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def environment(self):
        return {**os.environ, app_module.VARIABLE: json.dumps(self.description)}

    def start(self, *arguments, name=None):
        """Run Python with these arguments. `from tests.support.app import app` works there."""
        name = name or f"process{next(_numbers)}"
        self._processes.append(Process(name, arguments, self.environment, self._directory))
        return self._processes[-1]

    def start_celery(self, *arguments, name=None):
        return self.start("-m", "celery", "-A", app_module.__name__, *arguments, name=name)

    def worker(self, *arguments, pool="solo", concurrency=2, wait=True, mingle=False):
        name = f"worker{next(_numbers)}@test"
        options = [f"--hostname={name}", f"--pool={pool}", "--loglevel=INFO"]
        options += [f"--concurrency={1 if pool == 'solo' else concurrency}"]
        options += [] if mingle else ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        worker = self.start_celery("--quiet", "worker", *options, *arguments, name=name)
        if wait:
            self.wait_until_ready(worker)
        return worker

    def wait_until_ready(self, worker):
        def is_ready():
            alive = worker.is_alive()
            ready = self.ledger.entries("ready", worker.name)
            assert ready or alive, worker.log()
            return ready

        wait_for(is_ready, describe=worker.log)

    def supervise(self, until, **options):
        """Keep one worker running, as systemd would."""
        workers = []

        def is_done():
            if not workers or not workers[-1].is_alive():
                workers.append(self.worker(wait=False, **options))
            return until()

        wait_for(is_done)

    def celery(self, *arguments, **options):
        """Run a `celery` command to its end. The options are those of `subprocess.run`."""
        command = ["-m", "celery", "-A", app_module.__name__, *arguments]
        if options:
            options = {"capture_output": True, "text": True, "timeout": PATIENCE, **options}
            command = [sys.executable, *command]
            return subprocess.run(command, cwd=REPOSITORY, env=self.environment, **options)
        return run_python(command, self.environment)

    def watermarks(self, *arguments, **options):
        """Run `celery watermarks ...` in this process, which is quicker."""
        context = SimpleNamespace(app=self.app)
        return CliRunner().invoke(
            watermarks, arguments, obj=context, catch_exceptions=False, **options
        )

    def status(self, queue="celery"):
        return queue_status(self.app, queue)

    def wait_until_drained(self, queue="celery", seconds=PATIENCE):
        wait_for(lambda: not self.status(queue).bytes, seconds, lambda: self.status(queue))

    def fill(self, queue="celery", **options):
        """Send until the queue refuses. Returns how many it took."""
        accepted = 0
        with suppress(QueueSaturated):
            while accepted < 100_000:
                self.noop.apply_async(queue=queue, **options)
                accepted += 1
        return accepted

    def close(self):
        for process in self._processes:
            process.kill()
            # pytest shows this only for a test that failed.
            print(f"--- {process.name}", *process.log().splitlines()[-40:], sep="\n")
        # A result unsubscribes when it is collected, and would wait for a Redis that has gone.
        consumer = getattr(self.app._backend, "result_consumer", None)
        if getattr(consumer, "_pubsub", None):
            consumer.stop()
            consumer._pubsub = None
        self.app.close()
