import pytest

from celery_watermarks.testing import FakeBroker
from tests.flow.sending import make_app


@pytest.fixture
def app():
    return make_app()


@pytest.fixture
def broker(app):
    with FakeBroker(app) as broker:
        yield broker
