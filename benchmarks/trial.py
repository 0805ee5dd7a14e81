"""One peer's broker, empty, with the processes that use it."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib import import_module

import redis
from kombu import Connection

from devtools import REPOSITORY
from devtools.processes import end, spawn
from devtools.servers import HOST, RedisServer, free_port

SCHEMES = {
    "watermarks": "watermarks",
    "stock": "redis",
    "rabbitmq": "amqp",
    "redis-plus": "valkey",
    "dramatiq": "redis",
    "ceiling": "ceiling",
}

_PATIENCE = 1800


class Trial(ExitStack):
    def __init__(self, peer, rabbitmq_port):
        super().__init__()
        self.peer = peer
        server = self.enter_context(RedisServer())
        self.redis = self.enter_context(redis.Redis(HOST, server.port))
        self.port = rabbitmq_port if peer == "rabbitmq" else server.port
        self._stamps = server.directory / "stamps"
        self._stamps.touch()
        self._log = server.directory / "worker.log"
        self._worker = self._producer = None
        if peer == "rabbitmq":
            with Connection(self.url(self.port)) as connection:
                connection.default_channel.queue_delete("celery")

    def url(self, port):
        return f"{SCHEMES[self.peer]}://{HOST}:{port}/{'/' if self.peer == 'rabbitmq' else 0}"

    def produce(self, job, count=1):
        """Returns the seconds that it took."""
        if not self._producer:
            command = [sys.executable, "-m", "benchmarks.producer"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._producer = self.enter_context(spawn(command, **pipes, **self._setting(self.port)))
            self.callback(end, self._producer)
        print(job, count, file=self._producer.stdin, flush=True)
        return float(self._producer.stdout.readline())

    def start_worker(self, pool, *arguments, far=False, **variables):
        command = [sys.executable, "-m", "celery", "-A", "benchmarks.app", "worker", *arguments]
        command += [f"--pool={pool}", f"--concurrency={1 if pool == 'solo' else 2}"]
        command += ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        if self.peer == "dramatiq":
            command = import_module("benchmarks.dramatiq_peer").worker_command(pool)
        setting = self._setting(self._far_port() if far else self.port, **variables)
        log = self.enter_context(self._log.open("wb"))
        self._worker = spawn(command, stdout=log, stderr=log, **setting)
        self.callback(end, self._worker)
        return self._worker

    def stop_worker(self):
        """A warm shutdown."""
        self._worker.terminate()
        self._worker.wait(_PATIENCE)

    def redis_seconds(self):
        """The CPU time that this trial's Redis has used."""
        info = self.redis.info("cpu")
        return info["used_cpu_sys"] + info["used_cpu_user"]

    def stamps(self, until=lambda stamps: True):
        """Label to time, once `until` is true of them."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            lines = self._stamps.read_text().split("\n")[:-1]
            stamps = {label: float(at) for label, at in map(str.split, lines)}
            if self._worker.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The {self.peer} worker stopped:\n{self._log.read_text()}")
            if until(stamps):
                return stamps
            time.sleep(0.02)

    def _far_port(self):
        port = free_port()
        command = [sys.executable, "-m", "benchmarks.distance", str(port), str(self.port)]
        proxy = spawn(command, cwd=REPOSITORY, stdout=subprocess.PIPE)
        self.callback(end, proxy)
        self.enter_context(proxy.stdout).readline()
        return port

    def _setting(self, port, **variables):
        ours = {"PEER": self.peer, "URL": self.url(port), "STAMPS": self._stamps, **variables}
        named = {f"BENCHMARK_{name}": str(value) for name, value in ours.items()}
        return {"cwd": REPOSITORY, "env": {**os.environ, **named}}
