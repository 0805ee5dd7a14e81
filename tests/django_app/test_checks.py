import pytest
from celery import Celery

from celery_watermarks import ConfigurationError
from django_celery_watermarks.checks import check_project
from tests.django_app.helpers import on_sqlite

pytestmark = on_sqlite


def problems():
    # Apps of earlier tests are still alive, with brokers of their own.
    found = {problem.id.removeprefix("watermarks."): problem for problem in check_project()}
    return {id: f"{p.msg} {p.hint}" for id, p in found.items() if id != "W003"}


def test_a_sound_project_passes_with_its_broker_down(site, server):
    server.kill()
    assert problems() == {}


@pytest.mark.parametrize(
    ("given", "id", "words"),
    [
        ({"PACE_AL": True}, "E001", "Did you mean 'pace_all'"),
        ({"pace_all": True}, "E001", "capitals"),
        ({"BATCH_SIZE": 0}, "E001", "BATCH_SIZE"),
        ({"DATABASES": ["typo"]}, "E001", "typo"),
        ({"CELERY_APP": "no.such:app"}, "E001", "celery -A"),
        ({"*": {"hard": 1}}, "E001", "CELERY_BROKER_TRANSPORT_OPTIONS"),
        (["PACE_ALL"], "E001", "dictionary"),
        ({"DATABASES": ["default"]}, "E005", "on_server"),
        ({"DATABASES": ["server"]}, "W001", "'default' has no outbox"),
        ({"KEEP_INBOX_SECONDS": 60}, "W002", "KEEP_INBOX_SECONDS"),
    ],
)
def test_wrong_settings_are_named(site, settings, given, id, words):
    settings.WATERMARKS = given
    assert words in problems()[id]


def test_wrong_celery_settings_are_named(make_site, settings):
    make_site({"*": {"hrad": 1}})
    assert "Did you mean 'hard'" in problems()["E002"]
    make_site(task_acks_late=False)
    assert "not run again" in problems()["W004"]
    make_site(imports=["no_such_module"])
    assert "no_such_module" in problems()["W006"]
    make_site(broker_url=None)
    settings.CELERY_BROKER_URL = "watermarks://127.0.0.1"
    assert "namespace='CELERY'" in problems()["E003"]


def test_plain_tasks_are_named_if_their_queue_can_refuse(make_site):
    routes = {"add": {"queue": "hard"}, "ours": {"queue": "hard"}, "echo": {"queue": "soft"}}
    site = make_site({"hard": {"hard": 5}, "soft": {"soft": 5}}, task_routes=routes)
    assert "be lost: add." in problems()["W005"]

    @site.app.task(name="plain", once=True, shared=False)
    def plain():
        pass

    assert "'plain' has once=True" in problems()["E004"]


app = Celery("named", broker="memory://", set_as_current=False)


def test_with_two_brokers_the_outbox_must_be_given_to_one(site, settings):
    assert "watermarks.W003" in [problem.id for problem in check_project()]
    settings.WATERMARKS = {"CELERY_APP": f"{__name__}:app"}
    assert "watermarks.W003" not in [problem.id for problem in check_project()]
    with pytest.raises(ConfigurationError, match="CELERY_APP"):
        site.ours.delay_on_commit()
