import pytest

from django_celery_watermarks.checks import check_project
from tests.django_app.django_tasks import helpers  # noqa: F401  (declares the tasks)
from tests.django_app.django_tasks.settings import BACKEND
from tests.django_app.helpers import on_sqlite

pytestmark = on_sqlite


def problems():
    # Apps of earlier tests are still alive, with brokers of their own.
    found = {problem.id.removeprefix("watermarks."): problem for problem in check_project()}
    return {id: f"{p.msg} {p.hint}" for id, p in found.items() if id != "W003"}


def test_a_sound_project_passes_with_its_redis_down(make_site, broker_url, server):
    make_site(result_backend=broker_url)
    server.kill()
    assert problems() == {}


@pytest.mark.parametrize(
    ("given", "id", "words"),
    [
        ({"broker_url": None}, "E009", "CELERY_BROKER_URL"),
        ({"broker_url": "memory://"}, "W007", "priority"),
        ({"result_backend": None}, "W008", "CELERY_RESULT_BACKEND"),
        ({"result_backend": "rpc://"}, "W008", "get_result"),
        ({"result_backend": "typo://"}, "W008", "cannot be loaded"),
        ({"task_queues": [{"name": "celery"}]}, "W009", "lacks mail"),
    ],
)
def test_wrong_celery_settings_are_named(make_site, given, id, words):
    make_site(**given)
    assert words in problems()[id]


def test_options_of_the_backend_are_refused(site, settings):
    settings.TASKS = {"default": {"BACKEND": BACKEND, "OPTIONS": {"hard": 5}}}
    assert "reads none" in problems()["E010"]
