"""The workers' settings. `TASKS` is also set in the tests' process, for each test."""

from tests.django_app.site.settings import *  # noqa: F403
from tests.django_app.site.settings import INSTALLED_APPS as _SITES_APPS

BACKEND = "django_celery_watermarks.tasks.Backend"
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"]},
    "second": {"BACKEND": BACKEND, "QUEUES": []},
    "inline": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
INSTALLED_APPS = [*_SITES_APPS, "tests.django_app.django_tasks.jobs"]
