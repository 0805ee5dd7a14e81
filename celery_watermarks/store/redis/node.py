"""The connections to one Redis process, and what is said on them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from redis import exceptions
from redis.utils import HIREDIS_AVAILABLE

from celery_watermarks.store.redis.send_clock import seconds_left
from celery_watermarks.store.scripts import Script

# redis-py first encodes each word in Python, which takes longer than Redis does to answer.
_pack = import_module("hiredis").pack_command if HIREDIS_AVAILABLE else None

# Changing a socket's timeout takes two system calls, and a little lateness is not worth them.
_LATENESS = 0.02

Words = tuple[Any, ...]
RoundTrip = Callable[[list[Words]], list[Any]]
# Reads the reply to a call that has been sent. Any one thread may call it, once.
Pending = Callable[[], Any]


class Call(NamedTuple):
    """A command, and the script to load if Redis does not have it."""

    words: Words
    script: Script | None = None
    near: bytes | None = None
    """For a command without keys: a key of the master that must run it."""
    then: Callable[[Any, RoundTrip], None] | None = None
    """Is given the reply, and a way to send more on the same connection. Calls that were written
    together get the same one, once all have been run."""


class Destination(Protocol):
    """What a node needs to know of the endpoint that it connects to."""

    @property
    def label(self) -> str: ...

    @property
    def arguments(self) -> Mapping[str, Any]: ...

    def new_connection(self) -> Any: ...

    def connect(self) -> Any: ...


class Node:
    """Its idle connections last, whatever Kombu opens and closes.

    It takes no lock, so that threads, greenlets and forked children can all share it.
    """

    def __init__(self, endpoint: Destination) -> None:
        self.endpoint = endpoint
        self._idle: list[Any] = []
        timeouts = (endpoint.arguments.get(f"socket_{n}") for n in ("timeout", "connect_timeout"))
        self._longest_wait = max(timeout or math.inf for timeout in timeouts)

    def masters(self) -> Sequence[Node]:
        return [self]

    def ask_all(self, call: Call) -> list[Any]:
        return self.exchange([call])

    def ask_any(self, call: Call) -> list[Any]:
        return self.exchange([call])

    def master_of(self, key: bytes) -> object:
        return self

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

    def start(self, call: Call) -> Pending:
        """Sends the call once, whatever comes of it."""
        connection, _ = self._take_connection()
        try:
            _write(connection, [call.words])
        except BaseException:
            self._disconnect_all(connection)
            raise
        return partial(self._read_reply, connection)

    def _read_reply(self, connection: Any) -> Any:
        try:
            return connection.read_response()
        except exceptions.ResponseError:
            raise
        except BaseException:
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
        if seconds_left() < self._longest_wait - _LATENESS:
            send = partial(_in_the_time_left, send)
        replies = send(connection, [call.words for call in calls])
        demoted, follow_ups = False, []
        for index, (words, script, _, then) in enumerate(calls):
            if script and isinstance(replies[index], exceptions.NoScriptError):
                (replies[index],) = send(connection, [("EVAL", script.source, *words[2:])])
            if isinstance(replies[index], exceptions.ResponseError):
                demoted |= isinstance(replies[index], exceptions.ReadOnlyError)
            elif then:
                follow_ups.append(partial(then, replies[index]))
        if follow_ups:
            more = partial(_round_trip, connection)
            for follow_up in follow_ups:
                follow_up(more)
        if demoted:
            # A managed service has pointed the host's name at the new master.
            self._disconnect_all(connection)
        return replies

    def _disconnect_all(self, in_use: Any) -> None:
        in_use.disconnect()
        with suppress(IndexError):
            while True:
                self._idle.pop().disconnect()


def _write(connection: Any, commands: list[Words]) -> None:
    connection.send_packed_command(
        [b"".join(map(_pack, commands))] if _pack else connection.pack_commands(commands)
    )


def _round_trip(connection: Any, commands: list[Words]) -> list[Any]:
    _write(connection, commands)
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


def _in_the_time_left(
    send: Callable[..., list[Any]], connection: Any, commands: list[Words]
) -> list[Any]:
    """Shortens the connection's timeouts for one round trip of a send that has a deadline."""
    if (seconds := seconds_left()) <= 0:
        raise exceptions.TimeoutError("Timeout before the request was sent.")
    usual = connection.socket_timeout, connection.socket_connect_timeout
    _set_timeouts(connection, *(min(timeout or math.inf, seconds) for timeout in usual))
    try:
        return send(connection, commands)
    finally:
        _set_timeouts(connection, *usual)


def _set_timeouts(connection: Any, to_answer: float | None, to_connect: float | None) -> None:
    connection.socket_timeout, connection.socket_connect_timeout = to_answer, to_connect
    if connection._sock:
        connection._sock.settimeout(to_answer)
