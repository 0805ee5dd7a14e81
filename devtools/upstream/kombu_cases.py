"""Kombu's cases for any transport, as stock Redis's tests adapt them, on the broker under test.

Kombu hard-codes its URLs in two fixtures. This module collects the same classes beside its own.
"""

import os
import socket
from collections.abc import Iterator

import kombu
import pytest
from t.integration import common, test_redis

import celery_watermarks  # noqa: F401  (plain Kombu learns the scheme from this import)
from devtools.servers import HOST

globals().update(
    (name, case)
    for name, case in vars(test_redis).items()
    if isinstance(case, type) and any(base.__module__ == common.__name__ for base in case.__bases__)
)


@pytest.fixture(params=[{}, {"global_keyprefix": "prefix:"}], ids=["plain", "prefixed"])
def connection(request: pytest.FixtureRequest) -> kombu.Connection:
    return kombu.Connection(os.environ["TEST_BROKER"], transport_options=dict(request.param))


@pytest.fixture
def invalid_connection() -> Iterator[kombu.Connection]:
    scheme = os.environ["TEST_BROKER"].partition("://")[0]
    # Bound but not listening: it refuses connections, and nobody else can take the port.
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        yield kombu.Connection(f"{scheme}://{HOST}:{closed.getsockname()[1]}")
