import json

import pytest

from devtools.servers import HOST


@pytest.fixture
def stock_url(server):
    """The broker's own database, as in most switches."""
    return f"redis://{HOST}:{server.port}/0"


@pytest.fixture
def old(make_project, stock_url):
    """The project as it was, on the stock transport."""
    return make_project(install=False, broker_url=stock_url)


@pytest.fixture
def new(make_project):
    return make_project()


@pytest.fixture
def migrate(new):
    """Runs the command in this process, and returns its JSON."""

    def migrate(*arguments, project=new):
        result = project.watermarks("migrate", "--json", *arguments)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return migrate
