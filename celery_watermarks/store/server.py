"""Sends commands to one Redis, and turns its errors into ours."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import redis
from redis import exceptions

from celery_watermarks.errors import StoreError, StoreUnavailable, UnsupportedStore
from celery_watermarks.store.scripts import Script

_OUTAGES = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.InvalidResponse)
_PASSING_REPLIES = ("BUSY ", "MISCONF", "NOREPLICAS")
_PASSING_ERRORS = (exceptions.ReadOnlyError, exceptions.MasterDownError)


class OutOfMemory(StoreError):
    """Redis is at `maxmemory`."""


@dataclass(frozen=True)
class Endpoint:
    """Where Redis is, and how to connect."""

    label: str
    """The address as errors show it: no credentials."""
    connection_class: type[Any]
    arguments: Mapping[str, Any] = field(repr=False)

    @property
    def db(self) -> int:
        return int(self.arguments.get("db", 0))

    def new_connection(self) -> Any:
        # redis-py's own retries stay off: `Server` decides what is repeated.
        return self.connection_class(**self.arguments, protocol=2)

    def unavailable(self, cause: object) -> StoreUnavailable:
        return StoreUnavailable(f"Redis at {self.label} is unavailable: {cause}")


class Call(NamedTuple):
    """A command, and the script to load if Redis does not have it."""

    words: tuple[Any, ...]
    script: Script | None = None


def command(*words: Any) -> Call:
    return Call(words)


def evaluate(script: Script, keys: Sequence[Any], *arguments: Any) -> Call:
    return Call(("EVALSHA", script.sha, len(keys), *keys, *arguments), script)


class Server:
    """Keeps its idle connections for the life of the process, whatever Kombu opens and closes.

    It takes no lock, so that threads, greenlets and forked children can all share it.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._idle: list[Any] = []

    def run(self, call: Call) -> Any:
        return self.run_all([call])[0]

    def run_all(self, calls: Sequence[Call]) -> list[Any]:
        """Run calls in one round trip. Every call that the store makes is safe to repeat."""
        if not calls:
            return []
        connection, reused = self._take_connection()
        try:
            try:
                replies = self._exchange(connection, calls)
            except exceptions.ConnectionError:
                if not reused:
                    raise
                # A restart or an idle timeout closes connections without a word.
                connection.disconnect()
                replies = self._exchange(connection, calls)
            for reply in replies:
                if isinstance(reply, exceptions.ResponseError):
                    raise reply
        except BaseException as error:
            # Anything but a refusal may leave a reply unread, or point at a demoted master.
            if not isinstance(error, exceptions.OutOfMemoryError):
                connection.disconnect()
            if isinstance(error, redis.RedisError):
                raise self._translate(error) from error
            raise
        finally:
            self._idle.append(connection)
        return replies

    def _take_connection(self) -> tuple[Any, bool]:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self.endpoint.new_connection(), False
            if connection.pid == os.getpid():
                return connection, True

    def _exchange(self, connection: Any, calls: Sequence[Call]) -> list[Any]:
        replies = self._round_trip(connection, [call.words for call in calls])
        for index, (words, script) in enumerate(calls):
            if script and isinstance(replies[index], exceptions.NoScriptError):
                (replies[index],) = self._round_trip(
                    connection, [("EVAL", script.source, *words[2:])]
                )
        return replies

    @staticmethod
    def _round_trip(connection: Any, commands: list[tuple[Any, ...]]) -> list[Any]:
        connection.send_packed_command(connection.pack_commands(commands))
        replies = []
        for _ in commands:
            try:
                replies.append(connection.read_response())
            except exceptions.ResponseError as error:
                replies.append(error)
        return replies

    def _translate(self, error: redis.RedisError) -> Exception:
        said = str(error)
        if isinstance(error, _OUTAGES + _PASSING_ERRORS) or said.startswith(_PASSING_REPLIES):
            return self.endpoint.unavailable(error)
        where = f"Redis at {self.endpoint.label}"
        if isinstance(error, exceptions.OutOfMemoryError):
            return OutOfMemory(f"{where} is at maxmemory. Free some memory, or raise maxmemory.")
        if "unexpected symbol near '#'" in said:
            return UnsupportedStore(f"{where} is too old. Upgrade to Redis 7 or later, or Valkey.")
        return StoreError(f"{where} answered: {said}")
