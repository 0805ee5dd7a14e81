"""The servers and processes of one run."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import redis

from devtools import REPOSITORY, released
from devtools.chaos.leases import LeaseHistory
from devtools.chaos.ledger import Ledger
from devtools.chaos.settings import QUEUES
from devtools.processes import end, spawn
from devtools.proxy import Proxy
from devtools.servers import HOST, RedisServer

CELERY = ("-m", "celery", "-A", "devtools.chaos.shop")
DJANGO = ("-m", "django")
_WORKER = (*CELERY, "worker", "--without-mingle", "--without-gossip")


class Service(NamedTuple):
    arguments: tuple[str, ...]
    proxied: bool = False
    """It reaches Redis through the proxy."""
    skew: int = 0
    """Its clock's error."""
    soft_shutdown: float = 0
    is_old: bool = False
    """It runs the last release."""


SERVICES = {
    "recycling": Service(
        (*_WORKER, "--concurrency=2", "--max-tasks-per-child=200"), soft_shutdown=1
    ),
    "scaling": Service((*_WORKER, "--autoscale=3,1"), proxied=True, skew=300),
    "threads": Service((*_WORKER, "--pool=threads", "--concurrency=3"), proxied=True, skew=-300),
    "gevent": Service((*_WORKER, "--pool=gevent", "--concurrency=5"), soft_shutdown=0.2),
    "old": Service((*_WORKER, "--pool=solo", f"--queues={','.join(QUEUES)}"), is_old=True),
    "relay": Service((*DJANGO, "watermarks_relay"), proxied=True),
}
WORKERS = [name for name in SERVICES if name != "relay"]


class Stage(ExitStack):
    """Processes start in `directory`, so a copy of the package there is the one that they run."""

    def __init__(self, scheme: str, directory: Path, flow_control: bool) -> None:
        super().__init__()
        self._scheme = scheme
        self._directory = directory
        self._flow_control = flow_control
        self._lock = threading.Lock()
        self._doomed: set[int] = set()
        self.services: dict[str, subprocess.Popen[Any]] = {}
        self.crashes = 0

    def open(self) -> None:
        self.broker = self.enter_context(
            RedisServer("--appendonly", "yes", "--appendfsync", "always")
        )
        self.admin = self.enter_context(redis.Redis(HOST, self.broker.port))
        self.leases = LeaseHistory(self.broker.directory, self._directory / "history")
        self.proxy = self.enter_context(Proxy(self.broker.port))
        self._ledger_server = self.enter_context(RedisServer())
        self.ledger = Ledger(self._ledger_server.port)
        (self._directory / "old").mkdir()
        if not released.unpack(self._directory / "old"):
            print(f"Git lacks {released.COMMIT}, so the old worker is new.", file=sys.stderr)
        self.output_of(*DJANGO, "migrate")
        self.keep_services_up()

    def start(self, name: str, *arguments: str, proxied: bool = False) -> Any:
        return self._start(name, Service(arguments, proxied))

    def _start(self, name: str, service: Service) -> Any:
        with (self._directory / f"{name}.log").open("ab") as log:
            arguments, options = service.arguments, self._options(service)
            process = spawn([sys.executable, *arguments], stdout=log, stderr=log, **options)
        self.callback(end, process)
        return process

    def output_of(self, *arguments: str) -> str:
        options = self._options(Service(arguments))
        return subprocess.check_output([sys.executable, *arguments], text=True, **options)

    def signal(
        self, name: str, number: int, *, whole_group: bool = False, ends: bool = True
    ) -> None:
        with self._lock, suppress(ProcessLookupError):
            process = self.services[name]
            if process.poll() is None:
                self._doomed.update([process.pid] if ends else [])
                (os.killpg if whole_group else os.kill)(process.pid, number)

    def keep_services_up(self, *, skewed: bool = True) -> None:
        """As systemd would."""
        with self._lock:
            for name, service in SERVICES.items():
                if earlier := self.services.get(name):
                    if earlier.poll() is None:
                        continue
                    if earlier.pid not in self._doomed:
                        self.crashes += 1
                        print(f"{name} ended with {earlier.returncode}.", file=sys.stderr)
                    end(earlier)
                named = [f"--hostname={name}@chaos"] if name in WORKERS else []
                changes = {"arguments": (*service.arguments, *named), "skew": service.skew * skewed}
                self.services[name] = self._start(name, service._replace(**changes))

    def keep_evidence(self) -> None:
        """Puts the broker's append-only file, and the ledger with the results, beside the logs."""
        redis.Redis(HOST, self._ledger_server.port).save()
        for name, server in (("broker", self.broker), ("ledger", self._ledger_server)):
            shutil.copytree(server.directory, self._directory / name)

    def _options(self, service: Service) -> dict[str, Any]:
        port = self.proxy.port if service.proxied else self.broker.port
        environment = {
            **os.environ,
            "PYTHONPATH": str(REPOSITORY),
            "C_FORCE_ROOT": "1",
            "DJANGO_SETTINGS_MODULE": "devtools.chaos.settings",
            "CHAOS_BROKER_URL": f"{self._scheme}://{HOST}:{port}/0",
            "CHAOS_LEDGER_PORT": str(self._ledger_server.port),
            "CHAOS_DATABASE": str(self._directory / "shop.sqlite3"),
            "CHAOS_FLOW_CONTROL": str(self._flow_control),
            "CHAOS_CLOCK_SKEW": str(service.skew),
            "CHAOS_SOFT_SHUTDOWN": str(service.soft_shutdown),
        }
        return {"cwd": self._directory / ("old" if service.is_old else ""), "env": environment}
