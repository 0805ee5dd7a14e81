from contextlib import contextmanager

import pytest
from celery import _state

from tests.support.browser import open_page


@pytest.fixture(autouse=True)
def _admin_urls(settings):
    settings.ROOT_URLCONF = "tests.django_app.site.admin_urls"


@pytest.fixture
def log_in(alias):
    """`log_in("view_queue")` gives the client of a member of staff with just those permissions."""
    from django.apps import apps
    from django.contrib.auth.management import create_permissions
    from django.contrib.auth.models import Permission, User
    from django.contrib.contenttypes.models import ContentType
    from django.test import Client

    ContentType.objects.clear_cache()
    create_permissions(apps.get_app_config("django_celery_watermarks"), 0, using=alias)

    def log_in(*codenames, **fields):
        user = User.objects.create(username=f"user{User.objects.count()}", is_staff=True, **fields)
        user.user_permissions.set([Permission.objects.get(codename=name) for name in codenames])
        client = Client()
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def operator(log_in):
    return log_in(is_superuser=True)


@pytest.fixture
def browse(live_server, operator, monkeypatch):
    """`with browse() as page:` is an operator's browser."""
    from django.db import connections

    # Playwright leaves an event loop running in this thread, though the test is not async.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")

    @contextmanager
    def browse():
        # For the server's threads. Celery does this itself for the first app of a Django project.
        monkeypatch.setattr(_state, "default_app", _state.get_current_app())
        with open_page(live_server.url) as page:
            session = operator.cookies["sessionid"].value
            page.context.add_cookies(
                [{"name": "sessionid", "value": session, "url": live_server.url}]
            )
            try:
                yield page
            finally:
                connections.close_all()

    return browse
