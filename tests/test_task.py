import pytest
from celery import Celery

from celery_watermarks import ConfigurationError, WatermarkTask


def nothing():
    pass


@pytest.fixture
def app():
    return Celery("test", set_as_current=False, broker="watermarks://localhost:1/0")


@pytest.mark.parametrize(
    "option", [{"on_saturated": "block"}, {"control": "maybe"}, {"saturation_timeout": -1}]
)
def test_a_bad_task_option_fails_at_start(app, option):
    app.task(name="bad", base=WatermarkTask, shared=False, **option)(nothing)

    with pytest.raises(ConfigurationError, match=f"{next(iter(option))} of task 'bad'"):
        app.finalize()


@pytest.mark.parametrize(
    ("option", "value"),
    [("control", True), ("once", True), ("postpone", True), ("on_saturated", "wait")],
)
def test_an_option_that_a_plain_task_would_ignore_is_refused(app, option, value):
    task = app.task(name="plain", shared=False, **{option: value})(nothing)

    with pytest.raises(ConfigurationError, match=f"{option}={value!r}, which needs base=Watermark"):
        task.delay()
