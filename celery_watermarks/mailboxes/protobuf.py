"""Reaches protobuf, which is an extra, only when it is needed."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from typing import Any

from celery_watermarks.errors import ConfigurationError


@cache
def envelope_class() -> Any:
    try:
        return import_module("celery_watermarks.mailboxes.envelope_pb2").Envelope
    except Exception as error:
        # An old protobuf fails with an ImportError or with a VersionError of its own.
        raise ConfigurationError(
            f"Mailboxes need protobuf 5.29 or later, which could not be loaded ({error}). Install "
            "the extra: pip install 'celery-watermarks[protobuf]'"
        ) from error


def is_message(value: object) -> bool:
    module = sys.modules.get("google.protobuf.message")
    return module is not None and isinstance(value, module.Message)


def class_of(descriptor: Any) -> Any:
    from google.protobuf.message_factory import GetMessageClass

    return GetMessageClass(descriptor)


def known_class(full_name: str) -> Any:
    """None unless this process has loaded the type: a name in an envelope imports nothing."""
    from google.protobuf.descriptor_pool import Default

    try:
        return class_of(Default().FindMessageTypeByName(full_name))
    except KeyError:
        return None


def parse(message_class: Any, data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message_class.FromString(data)
    except DecodeError:
        raise ValueError(f"the bytes are no {message_class.DESCRIPTOR.full_name}") from None


def convert(message_class: Any, payload: object, payload_type: str = "") -> Any:
    """A message of this class, from one of its type, its bytes, or its JSON form."""
    from google.protobuf.json_format import ParseDict, ParseError

    wanted = message_class.DESCRIPTOR.full_name
    given: Any = payload
    if is_message(given):
        # It may come from another descriptor pool, and so be of another class.
        given, payload_type = given.SerializeToString(), given.DESCRIPTOR.full_name
    if payload_type not in ("", wanted):
        raise ValueError(f"it is a {payload_type}, not a {wanted}")
    if isinstance(given, bytes):
        return parse(message_class, given)
    if not isinstance(given, dict | None):
        raise ValueError(f"it is a {type(given).__name__}, not a {wanted}")
    try:
        return ParseDict(given or {}, message_class(), ignore_unknown_fields=True)
    except (ParseError, TypeError) as error:
        raise ValueError(f"it is no {wanted}: {error}") from None
