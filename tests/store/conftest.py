import pytest


@pytest.fixture
def make_store(connect):
    return lambda **options: connect(**options).transport.link.store
