import pytest

from tests.store.flowing import QUEUE, Flowing


@pytest.fixture
def make_store(connect):
    return lambda **options: connect(**options).transport.link.store


@pytest.fixture
def flowing(make_store, client):
    """`flowing(hard=5)` is a queue with these limits."""
    return lambda **limits: Flowing(make_store(watermarks={QUEUE: limits}), client)
