"""Sends commands to Redis, and turns its errors into ours."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import redis
from redis import exceptions

from celery_watermarks.errors import StoreError, StoreUnavailable, UnsupportedStore
from celery_watermarks.store.scripts import Script

Words = tuple[Any, ...]
RoundTrip = Callable[[list[Words]], list[Any]]

_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.InvalidResponse,
    exceptions.ReadOnlyError,
    exceptions.ClusterDownError,
    exceptions.MasterDownError,
    exceptions.TryAgainError,
)
_PASSING_REPLIES = ("BUSY ", "MISCONF", "NOREPLICAS")


class OutOfMemory(StoreError):
    """Redis is at `maxmemory`."""


def is_outage(error: object) -> bool:
    """Whether trying again later, or on another node, may mend it."""
    return isinstance(error, _OUTAGES) or (
        isinstance(error, exceptions.ResponseError) and str(error).startswith(_PASSING_REPLIES)
    )


class Call(NamedTuple):
    """A command, and the script to load if Redis does not have it."""

    words: Words
    script: Script | None = None
    near: bytes | None = None
    """For a command without keys: a key of the master that must run it."""
    then: Callable[[Any, RoundTrip], None] | None = None
    """Is given the reply, and a way to send more on the same connection."""


def command(*words: Any) -> Call:
    return Call(words)


def evaluate(script: Script, keys: Sequence[Any], *arguments: Any) -> Call:
    return Call(("EVALSHA", script.sha, len(keys), *keys, *arguments), script)


class Route(Protocol):
    """The way to the master, or to the right one of several. It raises redis-py's errors."""

    def exchange(self, calls: Sequence[Call]) -> list[Any]:
        """A reply for each call. An error that Redis answered is returned, not raised."""

    def masters(self) -> Sequence[Node]: ...


@dataclass(frozen=True)
class Endpoint:
    """Where Redis is, and how to connect."""

    label: str
    """The address as errors show it: no credentials."""
    connection_class: type[Any]
    arguments: Mapping[str, Any] = field(repr=False)

    is_sharded = False

    @property
    def db(self) -> int:
        return int(self.arguments.get("db", 0))

    def new_connection(self) -> Any:
        # redis-py's own retries stay off: `Node` decides what is repeated.
        return self.connection_class(**self.arguments, protocol=2)

    def connect(self) -> Any:
        """An open connection to a node that hears every PUBLISH."""
        connection = self.new_connection()
        connection.connect()
        return connection

    def new_route(self) -> Route:
        return Node(self)

    def unavailable(self, cause: object) -> StoreUnavailable:
        return StoreUnavailable(f"Redis at {self.label} is unavailable: {cause}")

    def translate(self, error: redis.RedisError) -> Exception:
        if is_outage(error):
            return self.unavailable(error)
        where, said = f"Redis at {self.label}", str(error)
        if isinstance(error, exceptions.OutOfMemoryError):
            return OutOfMemory(f"{where} is at maxmemory. Free some memory, or raise maxmemory.")
        if "unexpected symbol near '#'" in said:
            return UnsupportedStore(f"{where} is too old. Upgrade to Redis 7 or later, or Valkey.")
        if isinstance(error, exceptions.AskError | exceptions.ClusterCrossSlotError) or (
            "cluster mode" in said
        ):
            return UnsupportedStore(f"{where} is a Cluster. Use a watermarks+cluster:// URL.")
        if said.startswith("unknown command 'HGET'"):
            return UnsupportedStore(f"{where} is a Sentinel. Use a watermarks+sentinel:// URL.")
        if isinstance(error, exceptions.NoPermissionError) or "ACL failure" in said:
            said += " Give the user the ACL rules in docs/redis.md."
        return StoreError(f"{where} answered: {said}")


class Node:
    """One Redis process. Its idle connections last, whatever Kombu opens and closes.

    It takes no lock, so that threads, greenlets and forked children can all share it.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._idle: list[Any] = []

    def masters(self) -> Sequence[Node]:
        return [self]

    def exchange(self, calls: Sequence[Call], *, asking: bool = False) -> list[Any]:
        """`asking` is for a Cluster node that is taking over the calls' slot."""
        connection, reused = self._take_connection()
        send = _round_trip_asking if asking else _round_trip
        try:
            try:
                return self._exchange(send, connection, calls)
            except exceptions.ConnectionError:
                if not reused:
                    raise
                # A restart or an idle timeout closes connections without a word.
                connection.disconnect()
                return self._exchange(send, connection, calls)
        except BaseException:
            # It may have a reply unread. And if it is half-open, so are the others.
            self._disconnect_all(connection)
            raise
        finally:
            self._idle.append(connection)

    def _take_connection(self) -> tuple[Any, bool]:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self.endpoint.new_connection(), False
            if connection.pid == os.getpid():
                return connection, True

    def _exchange(
        self, send: Callable[..., list[Any]], connection: Any, calls: Sequence[Call]
    ) -> list[Any]:
        replies = send(connection, [call.words for call in calls])
        demoted = False
        for index, (words, script, _, then) in enumerate(calls):
            if script and isinstance(replies[index], exceptions.NoScriptError):
                (replies[index],) = send(connection, [("EVAL", script.source, *words[2:])])
            if isinstance(replies[index], exceptions.ResponseError):
                demoted |= isinstance(replies[index], exceptions.ReadOnlyError)
            elif then:
                then(replies[index], partial(_round_trip, connection))
        if demoted:
            # A managed service has pointed the host's name at the new master.
            self._disconnect_all(connection)
        return replies

    def _disconnect_all(self, in_use: Any) -> None:
        in_use.disconnect()
        with suppress(IndexError):
            while True:
                self._idle.pop().disconnect()


def _round_trip(connection: Any, commands: list[Words]) -> list[Any]:
    connection.send_packed_command(connection.pack_commands(commands))
    replies = []
    for _ in commands:
        try:
            replies.append(connection.read_response())
        except exceptions.ResponseError as error:
            replies.append(error)
    return replies


def _round_trip_asking(connection: Any, commands: list[Words]) -> list[Any]:
    return _round_trip(connection, [one for words in commands for one in (("ASKING",), words)])[
        1::2
    ]


class Server:
    """What the store calls, be it one Redis, a Sentinel group or a Cluster."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._route = endpoint.new_route()

    def run(self, call: Call) -> Any:
        return self._run(self._route, [call])[0]

    def run_all(self, calls: Sequence[Call]) -> list[Any]:
        """Run calls in one round trip to each master. Every call must be safe to repeat."""
        return self._run(self._route, calls) if calls else []

    def run_on_each(self, call: Call) -> dict[str, Any]:
        """Each master's reply to a command without keys, by its address."""
        try:
            masters = self._route.masters()
        except redis.RedisError as error:
            raise self.endpoint.translate(error) from error
        return {master.endpoint.label: self._run(master, [call])[0] for master in masters}

    def _run(self, route: Route, calls: Sequence[Call]) -> list[Any]:
        try:
            replies = route.exchange(calls)
            for reply in replies:
                if isinstance(reply, exceptions.ResponseError):
                    raise reply
        except redis.RedisError as error:
            raise self.endpoint.translate(error) from error
        return replies
