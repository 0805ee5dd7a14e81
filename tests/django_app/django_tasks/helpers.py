from django.test import override_settings

from celery_watermarks import dead_letters
from tests.django_app.django_tasks.settings import TASKS
from tests.support.waiting import wait_for

with override_settings(TASKS=TASKS):
    from tests.django_app.django_tasks.jobs import tasks

__all__ = ["errors_of", "finished", "letter_of", "reaching", "tasks"]


def reaching(result, condition):
    """The result as `get_result` gives it, once that meets the condition."""

    def fetch():
        return result.task.get_result(result.id)

    return wait_for(lambda: condition(found := fetch()) and found, describe=fetch)


def finished(result):
    return reaching(result, lambda found: found.is_finished)


def letter_of(site, task_id):
    def find():
        letters = dead_letters.select(site.app, dead_letters.Selection())
        return next((letter for letter in letters if letter.task_id == task_id), None)

    return wait_for(find)


def errors_of(result):
    return [error.exception_class for error in result.errors]
