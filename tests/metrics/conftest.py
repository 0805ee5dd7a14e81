import pytest

from devtools.debian import find_debian_program
from devtools.programs import find_program


@pytest.fixture(scope="session")
def promtool():
    found = find_debian_program("promtool", "promtool", "prometheus")
    return found or pytest.skip("promtool is not on PATH, and there is no apt to fetch it.")


@pytest.fixture(scope="session")
def prometheus():
    return find_program("prometheus", package="prometheus")
