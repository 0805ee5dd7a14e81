"""Reads a `redis://`, `rediss://` or `unix://` URL. No error here repeats any part of one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import redis

from celery_watermarks import values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.store.server import Endpoint

DEFAULT_PORT = 6379

_CONNECTION_CLASSES = {
    "redis": redis.Connection,
    "rediss": redis.SSLConnection,
    "unix": redis.UnixDomainSocketConnection,
}
_TCP_ONLY = ("socket_keepalive", "socket_keepalive_options")
_ENCODING_HINT = "If the password has any of / ? # @ [ ] in it, percent-encode them."


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    """For `unix`, the socket's path."""
    port: int = DEFAULT_PORT
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    query: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, url: str) -> Address:
        scheme = url.partition("://")[0].lower()
        if scheme not in _CONNECTION_CLASSES:
            raise ConfigurationError(
                "The broker URL's scheme is not supported. Use watermarks://, "
                "watermarks+rediss:// or watermarks+unix://."
            )
        try:
            parts = urlsplit(url)
            port = parts.port or DEFAULT_PORT
            if scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
        except ValueError:
            raise ConfigurationError(
                f"The broker URL is not of the form watermarks://user:password@host:port/db. "
                f"{_ENCODING_HINT}"
            ) from None
        query = dict(parse_qsl(parts.query))
        path = unquote(parts.path)
        in_path = "" if scheme == "unix" else path.strip("/")
        db = query.pop("db", None) or query.pop("virtual_host", None) or in_path or "0"
        if not (db.isascii() and db.isdigit()):
            raise ConfigurationError(
                "The broker URL's database is not a number. End the URL with /0, or the like."
            )
        return cls(
            scheme=scheme,
            host=path if scheme == "unix" else parts.hostname or "localhost",
            port=port,
            db=int(db),
            username=unquote(parts.username or "") or query.pop("username", None),
            password=unquote(parts.password or "") or query.pop("password", None),
            query=query,
        )

    @property
    def location(self) -> str:
        if self.scheme == "unix":
            return quote(self.host)
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def to_url(self, scheme: str, password: str | None, query: Mapping[str, str]) -> str:
        user = quote(self.username or "", safe="")
        credentials = f"{user}:{quote(password, safe='*')}" if password else user
        path, query = (
            ("", {"db": str(self.db), **query}) if self.scheme == "unix" else (f"/{self.db}", query)
        )
        url = f"{scheme}://{credentials}{'@' * bool(credentials)}{self.location}{path}"
        return f"{url}?{urlencode(query, safe='/*')}" if query else url

    def endpoint(self, arguments: Mapping[str, Any]) -> Endpoint:
        """`arguments` are redis-py's. Any `ssl_` one turns TLS on, as `broker_use_ssl` does."""
        given = {"db": self.db, **arguments}
        if "credential_provider" not in given:
            given.update(username=self.username, password=self.password)
        if self.scheme == "unix":
            given = {key: value for key, value in given.items() if key not in _TCP_ONLY}
            given["path"] = self.host
        else:
            given.update(host=self.host, port=self.port)
        uses_tls = self.scheme == "redis" and any(key.startswith("ssl_") for key in given)
        endpoint = Endpoint(
            self.location, _CONNECTION_CLASSES["rediss" if uses_tls else self.scheme], given
        )
        try:
            endpoint.new_connection()
        except (TypeError, redis.RedisError) as error:
            values.refuse("A connection option", str(error), "one that redis-py accepts")
        return endpoint
