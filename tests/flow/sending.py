"""What the tests of flow control's sending side share."""

from celery import Celery

from celery_watermarks import WatermarkTask, install
from devtools.servers import HOST, free_port


def make_app(*, installed=True, **settings):
    """For `FakeBroker`: no Redis listens at its URL."""
    app = Celery(broker=f"watermarks://{HOST}:{free_port()}", set_as_current=False)
    app.conf.update(settings)
    if installed:
        install(app)
    return app


def define(app, function=None, /, **options):
    options = {"name": f"task{len(app.tasks)}", "base": WatermarkTask, **options}
    if function:
        # Celery cannot make a task of a function that is named <lambda>.
        function.__name__ = function.__name__.strip("<>").replace("lambda", "body")
    return app.task(shared=False, lazy=False, **options)(function or work)


def work(account=None, item=None):
    return item


def flows(broker):
    """What the store was given with each message."""
    return [message.flow for message in broker._store.accepted]
