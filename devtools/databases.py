"""Throwaway database servers on free loopback ports."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from devtools.processes import end, spawn
from devtools.programs import fetch_program, find_program
from devtools.servers import HOST, ServerError, free_port

_PATIENCE_SECONDS = 120


def postgres_program() -> Path:
    # Debian links only some programs into PATH; `initdb` is beside the real one.
    return find_program("postgres", package="postgresql").resolve()


def mysql_program() -> Path:
    return fetch_program("mysqld", package="mysql-server")


class _Database:
    """Leaving the `with` block kills the server and removes its directory."""

    _READY: str
    _STOP_SIGNAL: signal.Signals

    def __init__(self, *extra_args: str) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="database-"))
        self.port = free_port()
        self._extra_args = extra_args
        self._data = self.directory / "data"
        self._log = self.directory / "server.log"
        self._identity: dict[str, Any] = {}
        self._process: subprocess.Popen[Any] | None = None

    def __enter__(self) -> Any:
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self) -> None:
        with self._log.open("wb") as log:
            command = [*self._command(), *self._extra_args]
            self._process = spawn(command, stdout=log, stderr=log, cwd="/", **self._identity)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._READY not in (text := self._log.read_text(errors="replace")):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise ServerError(f"The database did not start on port {self.port}:\n{text}")
            time.sleep(0.02)

    def stop(self) -> None:
        """Abruptly: every connection is dropped."""
        if process := self._process:
            self._process = None
            try:
                process.send_signal(self._STOP_SIGNAL)
                process.wait(_PATIENCE_SECONDS)
            finally:
                end(process)

    def _run(self, *command: str | Path) -> None:
        done = subprocess.run(command, capture_output=True, text=True, cwd="/", **self._identity)
        if done.returncode:
            raise ServerError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")

    def _create(self) -> None:
        raise NotImplementedError

    def _command(self) -> list[str]:
        raise NotImplementedError


class PostgresServer(_Database):
    _READY = "ready to accept connections"
    # Unlike SIGKILL, this lets it give its shared memory back.
    _STOP_SIGNAL = signal.SIGQUIT

    @property
    def settings(self) -> dict[str, Any]:
        """An entry of Django's `DATABASES`."""
        address = {"HOST": HOST, "PORT": self.port, "USER": "postgres", "NAME": "postgres"}
        return {"ENGINE": "django.db.backends.postgresql", **address}

    def _create(self) -> None:
        self._program = postgres_program()
        if os.geteuid() == 0:
            self._give_to_nobody()
        options = ("--username=postgres", "--auth=trust", "--no-sync", "--no-locale", "-EUTF8")
        self._run(self._program.with_name("initdb"), *options, self._data)

    def _give_to_nobody(self) -> None:
        """PostgreSQL refuses to run as root."""
        nobody = pwd.getpwnam("nobody")
        os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
        self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        if not all(folder.stat().st_mode & 0o001 for folder in self._program.parents):
            # It was fetched into a folder that only root may enter, such as root's home.
            copy = shutil.copytree(self._program.parents[1], self.directory / "p", symlinks=True)
            self._program = copy / "bin" / "postgres"

    def _command(self) -> list[str]:
        return [str(self._program), "-D", str(self._data), "-h", HOST, f"-p{self.port}", "-k", ""]


class MysqlServer(_Database):
    _READY = "ready for connections. Version"
    _STOP_SIGNAL = signal.SIGKILL

    @property
    def settings(self) -> dict[str, Any]:
        """An entry of Django's `DATABASES`."""
        address = {"HOST": HOST, "PORT": self.port, "USER": "root", "NAME": "mysql"}
        return {"ENGINE": "django.db.backends.mysql", **address}

    def _create(self) -> None:
        self._run(*self._command(), "--initialize-insecure")

    def _command(self) -> list[str]:
        user = pwd.getpwuid(os.geteuid()).pw_name
        options = [f"--user={user}", f"--datadir={self._data}", "--mysqlx=OFF", "--skip-log-bin"]
        options += [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self._data}.sock"]
        return [str(mysql_program()), "--no-defaults", *options]
