import pytest

from devtools.proxy import Proxy
from devtools.servers import HOST, RedisServer


@pytest.fixture
def server():
    with RedisServer("--appendonly", "yes", "--appendfsync", "always") as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def proxied(make_project, proxy):
    """`make_project`, for a project that reaches Redis through the proxy."""

    def make(**options):
        return make_project(broker_url=f"watermarks://{HOST}:{proxy.port}/0", options=options)

    return make
