import types

import pytest
from celery import Celery

from celery_watermarks import install

URL = "watermarks://localhost:1/0"


def new_app(**arguments):
    return Celery("test", set_as_current=False, **arguments)


def nothing():
    pass


def acks(app):
    return app.conf.task_acks_late, app.conf.task_reject_on_worker_lost


def test_install_turns_on_late_acks_whenever_the_url_is_set():
    before, after = new_app(broker=URL), new_app()

    for app in (before, after, after):
        install(app)
    assert acks(after) == (False, None)
    after.conf.broker_url = URL

    assert acks(before) == acks(after) == (True, True)


def test_install_changes_no_ack_setting_on_another_broker():
    app = new_app(broker="memory://")

    install(app)

    assert acks(app) == (False, None)


@pytest.mark.parametrize(
    ("namespace", "settings"),
    [
        (None, {"broker_url": URL, "task_acks_late": False}),
        (None, {"BROKER_URL": URL, "CELERY_ACKS_LATE": False}),
        ("CELERY", {"CELERY_BROKER_URL": URL, "CELERY_TASK_ACKS_LATE": False}),
    ],
)
@pytest.mark.parametrize("install_first", [True, False])
def test_the_users_own_setting_stands(namespace, settings, install_first):
    app = new_app()
    if install_first:
        install(app)
    app.config_from_object(types.SimpleNamespace(**settings), namespace=namespace)
    install(app)

    assert acks(app) == (False, True)


def test_tasks_bound_before_install_get_late_acks_unless_they_chose():
    app = new_app(broker=URL)
    default = app.task(name="default", shared=False)(nothing)
    chose = app.task(name="chose", shared=False, acks_late=False)(nothing)
    app.finalize()

    install(app)

    assert (default.acks_late, chose.acks_late) == (True, False)


@pytest.mark.parametrize(("broker", "annotated"), [(URL, False), ("memory://", True)])
def test_an_annotation_stands_on_a_task_bound_before_install(broker, annotated):
    app = new_app(broker=broker)
    app.conf.task_annotations = {"*": {"acks_late": annotated, "reject_on_worker_lost": annotated}}
    task = app.task(name="annotated", shared=False)(nothing)
    app.finalize()

    install(app)

    assert (task.acks_late, task.reject_on_worker_lost) == (annotated, annotated)


def test_each_layer_of_the_settings_is_still_a_whole_mapping():
    app = new_app(broker=URL)

    install(app)

    assert acks(app) == (True, True)
    assert all(len(layer) == len(dict(layer)) for layer in app.conf.maps)
