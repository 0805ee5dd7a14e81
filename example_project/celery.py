import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "example_project.settings")

app = Celery("shop", task_cls="celery_watermarks:WatermarkTask")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
