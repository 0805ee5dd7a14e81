import pytest


@pytest.fixture
def make_project(make_project):
    """Also has the tasks of `tasks.py`."""

    def make(*marks, tasks=(), **given):
        return make_project(*marks, tasks=["tests.asyncio_.tasks", *tasks], **given)

    return make


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def connected():
    """`connected(signal, handler)`, until the test ends."""
    pairs = []

    def connect(signal, handler):
        signal.connect(handler, weak=False)
        pairs.append((signal, handler))

    yield connect
    for signal, handler in pairs:
        signal.disconnect(handler)
