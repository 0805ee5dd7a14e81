"""Turns a value into a key, and finds that value among a task's arguments."""

from __future__ import annotations

import hashlib
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from inspect import Parameter
from typing import Any, NamedTuple

from celery_watermarks import values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.transport.flow_headers import LONGEST_KEY, is_key

logger = logging.getLogger("celery_watermarks")

By = str | Sequence[str] | Callable[..., Any]
"""An argument's name, several names, or a function of the task's arguments."""

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_KEY_OF_NO_NAMES = "*"


class BadKey(ConfigurationError):
    """A send's arguments give no usable key, so sending it again will not help."""


class Call(NamedTuple):
    """The task and the arguments whose keys are wanted."""

    name: str
    task: Any
    """None if this process does not have its code."""
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    is_accepted: bool = False
    """It continues work that has been accepted, so it must not fail for its keys."""

    def key(self, what: str, find: Callable[[Call], object]) -> str:
        """The key for the value that `find` gives. Empty if that is None."""
        try:
            key = text_of(what, find(self))
            return shortened(key) if self.is_accepted else checked(what, key)
        except Exception as error:
            if self.is_accepted:
                logger.warning("Task %r goes on without %s: %r", self.name, what, error)
                return ""
            if isinstance(error, ConfigurationError):
                raise BadKey(*error.args) from None
            raise BadKey(
                f"Task {self.name!r} was not sent, since finding {what} raised {error!r}. Correct "
                "the call's arguments, or the function that reads them."
            ) from error


def text_of(what: str, value: object) -> str:
    """The parts of a tuple are joined by colons, with any colon of their own escaped."""
    if not isinstance(value, tuple | list):
        # A worker gets an enum's value, and must find the same key as the sender.
        return values.key(what, value.value if isinstance(value, Enum) else value)
    parts = ["" if part == "" else text_of(what, part) for part in value]
    if len(parts) <= 1:
        return parts[0] if parts else _KEY_OF_NO_NAMES
    if all(part is None for part in value):
        return ""
    return ":".join(part.replace("\\", "\\\\").replace(":", "\\:") for part in parts)


def checked(what: str, key: str) -> str:
    if not is_key(key):
        raise ConfigurationError(
            f"{what} is {key[:40]!r}{'...' * (len(key) > 40)}: give at most {LONGEST_KEY} bytes of "
            "valid UTF-8. Use an id, or a hash of the text."
        )
    return key


def shortened(key: str) -> str:
    """A text that is too long keeps its start, and gets a digest in place of the rest."""
    if is_key(key):
        return key
    digest = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    return f"{key[:40].encode(errors='replace').decode()}~{digest}"


def check_by(what: str, by: object) -> None:
    names = by if isinstance(by, tuple | list) else [by]
    if not (callable(by) or all(isinstance(name, str) for name in names)):
        values.refuse(what, by, "an argument's name, a tuple of names, or a function")


class Parameters:
    """Those of one task's `run`, without a bound task's `self`."""

    def __init__(self, task_class: type) -> None:
        listed = list(inspect.signature(task_class.run).parameters.values())  # type: ignore[attr-defined]
        is_method = inspect.isfunction(inspect.getattr_static(task_class, "run"))
        if is_method and listed and listed[0].kind in _POSITIONAL:
            del listed[0]
        self._named = {one.name: one for one in listed if one.kind not in _VARIADIC}
        self._positions = {one.name: n for n, one in enumerate(listed) if one.kind in _POSITIONAL}
        self._variadic = {one.name for one in listed if one.kind in _VARIADIC}
        self._takes_any_name = any(one.kind is Parameter.VAR_KEYWORD for one in listed)

    def finder(self, what: str, by: By) -> Callable[[Call], object]:
        """What finds the value that `by` asks for in a call."""
        check_by(what, by)
        if callable(by):
            return self._caller(what, by)
        names = [name.strip() for name in ([by] if isinstance(by, str) else by)]
        for name in names:
            if not self._has(name):
                raise self._no_such(what, name)
        if isinstance(by, str):
            return lambda call: self._value(names[0], call)
        return lambda call: [self._value(name, call) for name in names]

    def _has(self, name: str) -> bool:
        may_be_extra = self._takes_any_name and name.isidentifier() and name not in self._variadic
        return name in self._named or may_be_extra

    def _no_such(self, what: str, name: str) -> ConfigurationError:
        choice = f"Choose from {', '.join(self._named)}" if self._named else "Add that argument"
        return ConfigurationError(
            f"{what} names {name!r}, which is not an argument of the task. {choice}."
        )

    def _value(self, name: str, call: Call) -> object:
        if self._positions.get(name, len(call.args)) < len(call.args):
            return call.args[self._positions[name]]
        parameter = self._named.get(name)
        if name in call.kwargs and not (parameter and parameter.kind is Parameter.POSITIONAL_ONLY):
            return call.kwargs[name]
        if parameter and parameter.default is Parameter.empty:
            raise TypeError(f"missing argument {name!r}")
        return parameter.default if parameter else None

    def _caller(self, what: str, function: Callable[..., Any]) -> Callable[[Call], object]:
        """A function that uses the task's own names gets those arguments, however they were
        passed. Any other is called as the task is. A first parameter `self` gets the task."""
        try:
            wanted = list(inspect.signature(function).parameters.values())
        except ValueError:  # some built-ins do not say
            return lambda call: function(*call.args, **call.kwargs)
        selves = int(bool(wanted) and wanted[0].name == "self" and "self" not in self._named)
        wanted, kinds = wanted[selves:], {one.kind for one in wanted[selves:]}
        named = [one for one in wanted if one.kind not in _VARIADIC]
        unknown = [
            one.name for one in named if one.name not in self._named and one.default is one.empty
        ]
        takes_all = Parameter.VAR_KEYWORD in kinds
        if unknown and not self._variadic:
            # With other names than the task's, it must take the same arguments by position.
            takes_too_few = len(named) < len(self._named) and Parameter.VAR_POSITIONAL not in kinds
            if takes_too_few or len(unknown) > len(self._named):
                raise self._no_such(what, unknown[0])
        is_by_position = unknown and not self._takes_any_name
        if is_by_position or kinds & {Parameter.VAR_POSITIONAL, Parameter.POSITIONAL_ONLY}:
            return lambda call: function(*[call.task] * selves, *call.args, **call.kwargs)
        asked = {one.name for one in named}
        own = [name for name in self._named if takes_all or name in asked]

        def call_by_name(call: Call) -> object:
            given = {name: one for name, one in call.kwargs.items() if takes_all or name in asked}
            given.update((name, self._value(name, call)) for name in own)
            return function(*[call.task] * selves, **given)

        return call_by_name
