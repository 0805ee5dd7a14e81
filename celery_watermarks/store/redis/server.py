"""Sends commands to Redis, and turns its errors into ours."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import redis
from redis import exceptions

from celery_watermarks.errors import StoreError, StoreUnavailable, UnsupportedStore
from celery_watermarks.store.redis.absences import Absences, MasterAway
from celery_watermarks.store.redis.node import Call as Call
from celery_watermarks.store.redis.node import Node, Pending
from celery_watermarks.store.redis.send_clock import give_up_at, running_clock
from celery_watermarks.store.redis.slots import SlotRule
from celery_watermarks.store.scripts import Script

logger = logging.getLogger("celery_watermarks")

_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.InvalidResponse,
    exceptions.ReadOnlyError,
    exceptions.ClusterDownError,
    exceptions.MasterDownError,
    exceptions.TryAgainError,
)
# redis-py knows only a single server's wording of the last, and a Cluster node's goes on.
_PASSING_REPLIES = ("BUSY ", "MISCONF", "NOREPLICAS", "max number of clients")
_DENIED_IN_SCRIPT = ("ACL failure", "The user executing the script")
_RETRY_SECONDS = 0.25


class OutOfMemory(StoreError):
    """Redis is at `maxmemory`."""


def is_outage(error: object) -> bool:
    """Whether trying again later, or on another node, may mend it."""
    return isinstance(error, _OUTAGES) or (
        isinstance(error, exceptions.ResponseError) and str(error).startswith(_PASSING_REPLIES)
    )


def is_cross_slot(error: BaseException) -> bool:
    """Whether one of our errors says only that a call's keys are in several slots."""
    return isinstance(error.__cause__, exceptions.ClusterCrossSlotError)


def _is_about_slots(error: redis.RedisError) -> bool:
    """A proxy may put `ERR` before the word, and redis-py then does not know it."""
    return isinstance(error, exceptions.ClusterCrossSlotError) or "CROSSSLOT" in str(error)[:20]


@contextmanager
def outlasting_outages(seconds: float) -> Iterator[None]:
    """Within this block a call waits for Redis to come back, instead of raising."""
    token = give_up_at.set(time.monotonic() + seconds)
    clock_token = running_clock.set(None if seconds else running_clock.get())
    try:
        yield
    finally:
        running_clock.reset(clock_token)
        give_up_at.reset(token)


def command(*words: Any) -> Call:
    return Call(words)


def evaluate(script: Script, keys: Sequence[Any], /, **arguments: Any) -> Call:
    """A call of a script, with the arguments that it declares. A list's rows are mappings."""
    if len(arguments) != len(script.arguments) + len(script.lists):
        raise TypeError(f"{script.name}.lua declares other arguments than {sorted(arguments)}.")
    words = ["EVALSHA", script.sha, len(keys), *keys]
    words += [int(arguments[n]) if type == "flag" else arguments[n] for n, type in script.arguments]
    for name, fields in script.lists:
        rows = arguments[name]
        words.append(len(rows))
        if len(fields) == 1:
            words += rows
        else:
            words += [
                int(row[n]) if type == "flag" else row[n] for row in rows for n, type in fields
            ]
    return Call(tuple(words), script)


class Connector(Protocol):
    """The way to the master, or to the right one of several. It raises redis-py's errors."""

    def exchange(self, calls: Sequence[Call]) -> list[Any]:
        """A reply for each call. An error that Redis answered is returned, not raised."""

    def start(self, call: Call) -> Pending: ...

    def masters(self) -> Sequence[Node]: ...

    def ask_all(self, call: Call) -> list[Any]:
        """The reply of each node that answers, and that may have subscribers."""

    def ask_any(self, call: Call) -> list[Any]:
        """The reply of one master that answers."""

    def master_of(self, key: bytes) -> Hashable:
        """Equal for the keys that one round trip can reach."""


@dataclass(frozen=True)
class Endpoint:
    """Where Redis is, and how to connect."""

    label: str
    """The address as errors show it: no credentials."""
    connection_class: type[Any]
    arguments: Mapping[str, Any] = field(repr=False)

    send_timeout: float = field(default=math.inf, kw_only=True)
    absences: Absences | None = field(default=None, compare=False, kw_only=True)
    """Only a Cluster has this, since only there can one master be away while others serve."""
    slot_rule: SlotRule | None = field(default=None, compare=False, kw_only=True)

    @property
    def is_sharded(self) -> bool:
        """Whether a script's keys must share a slot. The first use may have to ask Redis.

        It is false while Redis cannot say. The caller's own call will then meet the error.
        """
        if not (rule := self.slot_rule):
            return False
        if rule.is_enforced is None and (began := time.monotonic()) >= rule.retry_at:
            try:
                Server(self).run(rule.trial())
                rule.is_enforced = False
            except (StoreError, StoreUnavailable):
                # If that was the refusal, `translate` has noted it. A timeout is not repeated soon.
                rule.retry_at = 2 * time.monotonic() - began
        return bool(rule.is_enforced)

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

    def new_connector(self) -> Connector:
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
        if _is_about_slots(error) and self.slot_rule and not self.slot_rule.is_enforced:
            # A service may shard a database that is in use. A retry then keeps to one slot.
            self.slot_rule.is_enforced = True
            return self.unavailable("it has begun to enforce a Cluster's slots.")
        if isinstance(error, exceptions.AskError) or "cluster mode" in said:
            return UnsupportedStore(f"{where} is a Cluster. Use a watermarks+cluster:// URL.")
        if said.startswith("unknown command 'HGET'"):
            return UnsupportedStore(f"{where} is a Sentinel. Use a watermarks+sentinel:// URL.")
        if isinstance(error, exceptions.NoPermissionError) or said.startswith(_DENIED_IN_SCRIPT):
            said += " Give the user the ACL rules in docs/redis.md."
        return StoreError(f"{where} answered: {said}")


class Server:
    """What the store calls, be it one Redis, a Sentinel group or a Cluster."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._connector = endpoint.new_connector()

    def run(self, call: Call) -> Any:
        return self._run(self._connector.exchange, [call])[0]

    def run_all(self, calls: Sequence[Call]) -> list[Any]:
        """Run calls in one round trip to each master. Every call must be safe to repeat."""
        return self._run(self._connector.exchange, calls) if calls else []

    def run_each(self, calls: Sequence[Call]) -> list[Any]:
        """Like `run_all`, but an error that Redis answers takes the place of its call's reply."""
        (replies,) = self._run(lambda calls: [self._connector.exchange(calls)], calls)
        translate = self.endpoint.translate
        return [translate(one) if isinstance(one, redis.RedisError) else one for one in replies]

    def start(self, call: Call) -> Pending | None:
        """Sends a call without waiting. After a None from this or `finish`, try `run`."""
        try:
            return self._connector.start(call)
        except redis.RedisError:
            return None

    def finish(self, pending: Pending) -> Any:
        try:
            return pending()
        except redis.RedisError:
            return None

    def run_on_each(self, call: Call) -> dict[str, Any]:
        """Each master's reply to a command without keys, by its address."""
        masters = self._run(lambda _: list(self._connector.masters()), [])
        return {one.endpoint.label: self._run(one.exchange, [call])[0] for one in masters}

    def run_on_all(self, call: Call) -> list[Any]:
        """Like `run_on_each`, but on a Cluster it asks the replicas too, and skips who is down."""
        return self._run(lambda calls: self._connector.ask_all(*calls), [call])

    def run_on_any(self, call: Call) -> Any:
        """For a command that any master can run."""
        return self._run(lambda calls: self._connector.ask_any(*calls), [call])[0]

    def master_of(self, key: bytes) -> Hashable:
        master: Hashable = self._run(lambda _: [self._connector.master_of(key)], [])[0]
        return master

    def _run(
        self, exchange: Callable[[Sequence[Call]], list[Any]], calls: Sequence[Call]
    ) -> list[Any]:
        waiting, clock = False, running_clock.get()
        while True:
            if clock:
                clock.start_call(self.endpoint.send_timeout)
            try:
                replies = exchange(calls)
                for reply in replies:
                    if isinstance(reply, exceptions.ResponseError):
                        raise reply
                return replies
            except redis.RedisError as error:
                if clock and is_outage(error):
                    clock.note_failure(self.endpoint.unavailable(error), self.endpoint.send_timeout)
                if not is_outage(error) or time.monotonic() >= give_up_at.get():
                    raise self.endpoint.translate(error) from error
                if not waiting:
                    logger.warning("%s Waiting for it.", self.endpoint.unavailable(error))
            except MasterAway as outage:
                if clock:
                    clock.note_skipped(outage, self.endpoint.send_timeout)
                raise
            finally:
                if clock:
                    clock.call_ends_at = math.inf
            waiting = True
            time.sleep(_RETRY_SECONDS)
