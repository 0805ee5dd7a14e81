"""Lets `result_backend` be the broker's URL. It is Celery's own Redis backend."""

from __future__ import annotations

from typing import Any

from celery.backends.redis import RedisBackend

from celery_watermarks.transport.url import parse_url


class ResultBackend(RedisBackend):  # type: ignore[misc]
    def __init__(self, *args: Any, url: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, url=url and _stock_url(url), **kwargs)


def _stock_url(url: str) -> str:
    address = parse_url(url.partition(";")[0])
    query = dict(address.query)
    if address.scheme == "rediss":
        query.setdefault("ssl_cert_reqs", "required")
    if address.scheme != "unix":
        return address.to_url(address.scheme, address.password, query)
    # Celery spells the database of a socket in its own way.
    return address.to_url("socket", address.password, query).replace("?db=", "?virtual_host=", 1)
