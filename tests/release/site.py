"""The Django project whose data is in `stored`. `STORED_URL` and `STORED_DATABASE` say where."""

import os

import django
from celery import Celery
from django.conf import settings

from celery_watermarks import Mailbox, Throttle, WatermarkTask

settings.configure(
    INSTALLED_APPS=["django_celery_watermarks"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": os.environ["STORED_DATABASE"],
            "OPTIONS": {"timeout": 60, "transaction_mode": "IMMEDIATE"},
        }
    },
    # What was stored grows older with each run of the tests.
    WATERMARKS={"KEEP_INBOX_SECONDS": 3 * 10**8},
)
app = Celery("stored", broker=os.environ["STORED_URL"])
app.conf.accept_content = ["json", "pickle"]
django.setup()

mailbox = Mailbox(app, "hooks")


@app.task(name="note", base=WatermarkTask)
def note(*words):
    with open(f"{os.environ['STORED_DATABASE']}.notes", "a") as notes:
        print(*words, file=notes)
    return words[-1]


@app.task(name="note_once", base=WatermarkTask, once=True)
def note_once(name):
    return note(name)


@app.task(name="note_slowly", base=WatermarkTask, throttles=[Throttle("slot", concurrency=1)])
def note_slowly(name):
    return note(name)
