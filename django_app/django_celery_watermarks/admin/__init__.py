"""Pages for queues, dead letters, bulk jobs and the outbox. `register` adds them to a site."""

from django.contrib import admin

from django_celery_watermarks.admin.jobs import JobAdmin
from django_celery_watermarks.admin.letters import LetterAdmin
from django_celery_watermarks.admin.outbox import OutboxAdmin
from django_celery_watermarks.admin.queues import QueueAdmin
from django_celery_watermarks.letters.models import DeadLetter, LetterJob, Queue
from django_celery_watermarks.models import OutboxMessage

__all__ = ["register"]


def register(site: admin.AdminSite) -> None:
    site.register(Queue, QueueAdmin)
    site.register(DeadLetter, LetterAdmin)
    site.register(LetterJob, JobAdmin)
    site.register(OutboxMessage, OutboxAdmin)


register(admin.site)
