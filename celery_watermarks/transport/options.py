"""Reads `broker_transport_options`."""

from __future__ import annotations

import logging
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from kombu.utils.imports import symbol_by_name

from celery_watermarks import values
from celery_watermarks.limits import parse_patterns
from celery_watermarks.store import StoreSettings
from celery_watermarks.store.address import Address

logger = logging.getLogger("celery_watermarks")

Reader = Callable[[str, Any], Any]


def _as_given(name: str, value: Any) -> Any:
    return value


def _certificate_rule(name: str, value: Any) -> ssl.VerifyMode:
    if value in list(ssl.VerifyMode):
        return ssl.VerifyMode(value)
    word = str(value).lower().removeprefix("cert_")
    return ssl.VerifyMode[
        f"CERT_{values.choice(name, word, ('required', 'optional', 'none'))}".upper()
    ]


_OURS: dict[str, tuple[Reader, Any]] = {
    "watermarks": (lambda _, given: parse_patterns(given), {}),
    "lease_seconds": (partial(values.seconds, least=0.5), 30.0),
    "delivery_limit": (partial(values.count, least=1), 5),
    "max_message_bytes": (values.size, 64 * 1024 * 1024),
    "idempotency_seconds": (partial(values.seconds, least=0.001), 24 * 60 * 60.0),
    "global_keyprefix": (values.text, ""),
    "queue_order_strategy": (
        partial(values.choice, choices=("round_robin", "priority", "sorted")),
        "round_robin",
    ),
    "fanout_patterns": (values.flag, True),
}
# Handed to redis-py. They may also stand in the URL's query string.
_CONNECTION: dict[str, Reader] = {
    "socket_timeout": partial(values.seconds, least=0.001),
    "socket_connect_timeout": partial(values.seconds, least=0.001),
    "socket_keepalive": values.flag,
    "socket_keepalive_options": _as_given,
    "health_check_interval": values.seconds,
    "retry_on_timeout": values.flag,
    "client_name": values.text,
    "credential_provider": lambda _, given: (
        symbol_by_name(given)() if isinstance(given, str) else given
    ),
    "ssl_cert_reqs": _certificate_rule,
    "ssl_check_hostname": values.flag,
    **dict.fromkeys(
        ("ssl_ca_certs", "ssl_ca_path", "ssl_ca_data", "ssl_certfile", "ssl_keyfile"), _as_given
    ),
    **dict.fromkeys(("ssl_password", "ssl_ciphers", "ssl_min_version"), _as_given),
}
_CONNECTION_DEFAULTS = {"socket_timeout": 10.0, "socket_connect_timeout": 5.0}
# Kombu reads these itself, and copies each publish's retry policy in among the options.
_KOMBUS = frozenset(
    "callback connect_retries_timeout errback interval_max interval_start interval_step "
    "max_retries on_revive retry_errors retry_policy timeout".split()
)
_MEANINGLESS = frozenset(
    "ack_emulation body_encoding confirm_publish deadletter_queue fanout_prefix master_name "
    "max_connections min_other_sentinels polling_interval priority_steps reauth_check_interval "
    "sentinel_fanout_compat sentinel_kwargs sep unacked_index_key unacked_key "
    "unacked_mutex_expire unacked_mutex_key unacked_restore_interval unacked_restore_limit "
    "unacked_restore_throttle visibility_timeout".split()
)
_KNOWN = {*_OURS, *_CONNECTION, *_KOMBUS, *_MEANINGLESS}


@dataclass(frozen=True)
class Options:
    store: StoreSettings
    max_message_bytes: int
    queue_order_strategy: str
    fanout_patterns: bool


@cache
def _warn_once(name: str) -> None:
    advice = " Leases do its job: see lease_seconds." if name == "visibility_timeout" else ""
    logger.warning("Transport option %r has no effect on watermarks://.%s", name, advice)


def fingerprint(address: Address, given: Mapping[str, Any], use_ssl: Any) -> str:
    """Equal for any two connections that would get the same options."""
    ours = [(name, value) for name, value in given.items() if name not in _KOMBUS]
    return repr((*vars(address).values(), ours, use_ssl))


def read_options(address: Address, given: Mapping[str, Any], use_ssl: Any = None) -> Options:
    for name in address.query:
        values.check_known("the broker URL's query string", name, _CONNECTION)
    for name in given:
        values.check_known("broker_transport_options", name, _KNOWN)
        if name in _MEANINGLESS:
            _warn_once(name)
    ours = {
        name: default if given.get(name) is None else read(name, given[name])
        for name, (read, default) in _OURS.items()
    }
    tls = use_ssl if isinstance(use_ssl, Mapping) else {}
    arguments: dict[str, Any] = {"ssl_cert_reqs": ssl.CERT_REQUIRED} if use_ssl else {}
    for name, value in {**tls, **given, **address.query}.items():
        if value is not None and (name in _CONNECTION or name in tls):
            arguments[name] = _CONNECTION.get(name, _as_given)(name, value)
    if arguments.get("ssl_cert_reqs") == ssl.CERT_NONE:
        arguments["ssl_check_hostname"] = False
    store = StoreSettings(
        endpoint=address.endpoint({**_CONNECTION_DEFAULTS, **arguments}),
        prefix=ours["global_keyprefix"],
        patterns=ours["watermarks"],
        lease_seconds=ours["lease_seconds"],
        delivery_limit=ours["delivery_limit"],
        idempotency_seconds=ours["idempotency_seconds"],
    )
    return Options(
        store, ours["max_message_bytes"], ours["queue_order_strategy"], ours["fanout_patterns"]
    )
