import json
from contextlib import closing

import pytest
from django.db import connections

from celery_watermarks.outbox import publisher_for
from django_celery_watermarks.relay.batches import Relay
from tests.django_app.site.settings import VARIABLE


@pytest.fixture(params=["default", "server"], ids=["sqlite", "server"])
def alias(request, settings, transactional_db):
    """The database that the router prefers. `on_sqlite` and `on_server` choose one."""
    settings.USUAL_DATABASE = request.param
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.django_db(transaction=True, databases="__all__"))


@pytest.fixture
def make_site(make_project, alias, settings, monkeypatch):
    """Like `make_project`. Capitalised arguments go into Django's `WATERMARKS`."""

    def make(watermarks=None, **given):
        ours = {name: given.pop(name) for name in list(given) if name.isupper()}
        settings.WATERMARKS = ours
        databases = {
            name: {key: connections[name].settings_dict[key] for key in _ADDRESS}
            for name in connections
        }
        for_children = {"CELERY_APP": "tests.support.app:app", "DATABASES": [alias], **ours}
        site = {"databases": databases, "usual": alias, "watermarks": for_children}
        monkeypatch.setenv(VARIABLE, json.dumps(site))
        tasks = ["tests.django_app.site.tasks", *given.pop("tasks", ())]
        return make_project(watermarks, install=False, tasks=tasks, **given)

    return make


_ADDRESS = ("ENGINE", "NAME", "HOST", "PORT", "USER", "OPTIONS", "AUTOCOMMIT")


@pytest.fixture(params=["utf8mb4", "utf8mb3"])
def charset(request, alias):
    """The character set of the connection to MySQL. Other databases run the test once."""
    connection = connections[alias]
    if connection.vendor != "mysql":
        if request.param != "utf8mb4":
            pytest.skip("Only MySQL has it.")
        yield
        return
    connection.close()
    connection.settings_dict["OPTIONS"]["charset"] = request.param
    yield
    connection.close()
    del connection.settings_dict["OPTIONS"]["charset"]


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def drain(alias):
    """`drain(site)` relays in this process, until nothing more can go."""

    def drain(site, using=alias):
        with closing(publisher_for(site.app)) as publisher:
            return Relay(using, publisher).drain()

    return drain
