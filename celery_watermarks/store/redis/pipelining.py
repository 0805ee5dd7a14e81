"""Lets pieces of work that know nothing of each other share their round trips."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, TypeVar

from celery_watermarks.store.redis.node import Call, RoundTrip, Words
from celery_watermarks.store.redis.server import Server

T = TypeVar("T")

Steps = Generator[Call, Any, T]
"""Work that yields each call instead of making it, and is sent the reply or thrown the error."""

LARGEST_SHARED = 250_000
"""A request of more bytes goes alone, so that the others need not wait for it."""


def run_alone(steps: Steps[T], run: Callable[[Call], Any]) -> T:
    try:
        call = next(steps)
        while True:
            try:
                reply = run(call)
            except Exception as error:
                call = steps.throw(error)
            else:
                call = steps.send(reply)
    except StopIteration as end:
        outcome: T = end.value
        return outcome


def run_together(server: Server, works: Sequence[Steps[Any]]) -> list[Any]:
    """What each returned or raised. Their first calls share a round trip, then their second."""
    outcomes: list[Any] = [None] * len(works)
    replies: dict[int, Any] = dict.fromkeys(range(len(works)))
    while replies:
        calls = {}
        for index, reply in replies.items():
            steps = works[index]
            try:
                is_error = isinstance(reply, Exception)
                calls[index] = steps.throw(reply) if is_error else steps.send(reply)
            except StopIteration as end:
                outcomes[index] = end.value
            except Exception as error:
                outcomes[index] = error
        replies = dict(zip(calls, _replies_to(server, list(calls.values())), strict=True))
    return outcomes


def _replies_to(server: Server, calls: list[Call]) -> list[Any]:
    answered: dict[RoundTrip, list[Any]] = {}

    def once(round_trip: RoundTrip, commands: list[Words]) -> list[Any]:
        """What follows a call is a WAIT, and one covers all that its connection has written."""
        if round_trip not in answered:
            answered[round_trip] = round_trip(commands)
        return answered[round_trip]

    def sharing_its_wait(call: Call) -> Call:
        if not (then := call.then):
            return call
        return call._replace(then=lambda reply, more: then(reply, partial(once, more)))

    try:
        return server.run_each(list(map(sharing_its_wait, calls))) if calls else []
    except Exception as error:
        return [copy_of(error) for _ in calls]


def copy_of(error: Exception) -> Exception:
    """For each of several callers to raise, since raising adds to an exception's traceback."""
    copy = type(error)(*error.args)
    copy.__cause__ = error.__cause__
    return copy
