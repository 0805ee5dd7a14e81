import django
import pytest

from django_celery_watermarks.checks import check_project
from tests.django_app.helpers import on_sqlite, pending


@on_sqlite
@pytest.mark.skipif(django.VERSION >= (6, 0), reason="This Django has django.tasks.")
def test_django_5_loses_nothing_by_our_tasks_package(site, settings):
    site.app.autodiscover_tasks(["django_celery_watermarks"], force=True)
    assert not [name for name in site.app.tasks if name.startswith("django_celery_watermarks")]

    settings.TASKS = {"default": {"BACKEND": "django_celery_watermarks.tasks.Backend"}}
    site.ours.delay_on_commit()

    assert pending() == 1
    assert {problem.id for problem in check_project()} - {"watermarks.W003"} == {"watermarks.W011"}
