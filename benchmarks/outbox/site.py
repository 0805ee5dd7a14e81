"""The benchmark's Django project and Celery app, for it and for its worker."""

import json
import os
import time

import django
from celery import Celery
from django.conf import settings

app = Celery(broker=os.environ["BENCHMARK_BROKER"], task_cls="celery_watermarks:WatermarkTask")
app.conf.broker_transport_options = {"watermarks": {"*": {"hard": 10**7}}}
app.set_default()

settings.configure(
    DATABASES={"default": json.loads(os.environ["BENCHMARK_DATABASE"])},
    INSTALLED_APPS=["django_celery_watermarks"],
)
django.setup()


@app.task(name="noop")
def noop(number):
    pass


@app.task(name="stamp")
def stamp(path):
    started = time.time()
    with open(path, "w") as pipe:
        pipe.write(repr(started))
