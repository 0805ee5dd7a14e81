import time
from uuid import uuid4

from django.db.models import Count

from celery_watermarks import dead_letters
from celery_watermarks.apps import link_of
from celery_watermarks.records import Letter
from celery_watermarks.transport import codec
from django_celery_watermarks.letters import rows
from django_celery_watermarks.letters.tallies import LetterTally
from django_celery_watermarks.models import DeadLetter


def dead(site, **conditions):
    return list(dead_letters.select(site.app, dead_letters.Selection(**conditions)))


def in_redis(site, queue="celery"):
    return link_of(site.app).store.letters.counts([queue])[queue]


def tallies_are_right():
    counted = DeadLetter.objects.values_list("kind").annotate(Count("pk"))
    return dict(LetterTally.objects.values_list("kind", "letters")) == dict(counted)


def letter(site, task="note", args=("x",), **fields):
    """Made by hand, for a test that needs many, or text that no task would raise."""
    task_id = fields.pop("task_id", str(uuid4()))
    headers, properties, *_ = site.app.amqp.as_task_v2(task_id, task, args)
    body = codec._dump([args, {}, {}]).encode()
    opened = codec.MessageParts(
        body, "application/json", "utf-8", headers, properties, "", "celery"
    )
    usual = {"queue": "celery", "reason": "failed", "exception": "ValueError", "detail": "boom"}
    usual |= {"id": uuid4().hex, "buried_at": time.time(), "starts": 1, "task_id": task_id}
    return Letter(envelope=codec.encode(opened, task_id), **usual | fields)


def fill_table(site, count=1, **fields):
    made = (rows.row_of(site.app, letter(site, **fields)) for _ in range(count))
    stored = DeadLetter.objects.bulk_create(made)
    if stored and stored[0].pk is None:  # MySQL gives a bulk insert no keys back
        return list(DeadLetter.objects.order_by("-pk")[: len(stored)])[::-1]
    return stored
