"""The Celery app of a project that has none of its own: `celery -A django_celery_watermarks`."""

from celery import Celery

app = Celery("django", task_cls="celery_watermarks:WatermarkTask", set_as_current=False)
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
app.set_default()
