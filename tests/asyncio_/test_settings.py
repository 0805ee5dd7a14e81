"""`compat/settings.py` must find what Celery's own lookup finds."""

from types import SimpleNamespace

import pytest
from celery import Celery
from celery.utils.collections import ConfigurationView

from celery_watermarks import install
from celery_watermarks.compat import async_methods


@pytest.mark.parametrize(
    ("namespace", "given"),
    [
        (None, {"task_default_queue": "new"}),
        (None, {"CELERY_DEFAULT_QUEUE": "old"}),
        ("CELERY", {"CELERY_TASK_DEFAULT_QUEUE": "prefixed", "CELERY_TASK_ACKS_LATE": False}),
    ],
)
@pytest.mark.parametrize("change", [{}, {"task_default_queue": None, "CELERY_ALWAYS_EAGER": True}])
def test_the_same_value_is_found(namespace, given, change):
    async_methods.sends()
    app = Celery(broker="watermarks://", set_as_current=False)
    app.config_from_object(SimpleNamespace(**given), namespace=namespace)
    install(app)
    app.conf.task_default_queue  # noqa: B018
    app.conf.update(change)

    for name in list(app.conf):
        assert app.conf[name] == ConfigurationView.__getitem__(app.conf, name), name
    with pytest.raises(KeyError):
        app.conf["no_such_setting"]
