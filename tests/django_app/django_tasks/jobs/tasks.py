import asyncio
import json
import os
import signal
import sys
import time

from celery import current_task
from celery.exceptions import Ignore
from django.db import connections, router
from django.tasks import signals, task

from celery_watermarks import Throttle, current_tenant
from django_celery_watermarks.tasks import options
from tests.django_app.site.models import Effect
from tests.support.app import VARIABLE
from tests.support.ledger import Ledger

IN_WORKER = VARIABLE in os.environ
ledger = Ledger(json.loads(os.environ[VARIABLE])["ledger_port"]) if IN_WORKER else None


def _note(signal, sender, task_result, **_):
    event = "task_started" if signal is signals.task_started else "task_finished"
    error = sys.exc_info()[0]
    facts = [sender.__name__, task_result.status, task_result.attempts, error and error.__name__]
    ledger.write(f"{event} {task_result.id}", facts)


def _break(**_):
    raise RuntimeError("A receiver's own bug.")


if IN_WORKER:
    for each in (signals.task_started, signals.task_finished):
        each.connect(_note)
        each.connect(_break)


def undeclared():
    ledger.write("done", "undeclared")


@task
def echo(*args, **kwargs):
    return args, kwargs


class Declined(Exception):
    """It does not survive pickling, since its constructor takes other arguments than it keeps."""

    def __init__(self, order, code):
        super().__init__(f"Order {order} was declined with {code}.")


@task
def decline():
    raise Declined(7, "no_funds")


@task
def note(name):
    ledger.write("done", name)


@task(queue_name="mail", priority=7)
def mail():
    return current_task.request.delivery_info["routing_key"]


@task(backend="inline")
def usually_inline():
    return os.getpid()


@task
def return_a_set():
    return {1}


@task
def ignore():
    raise Ignore


@task(takes_context=True)
def hold(context):
    ledger.write("started", context.task_result.id)
    ledger.wait_at_gate()
    return context.task_result.status


@task(takes_context=True)
@options(autoretry_for=[KeyError], max_retries=2, default_retry_delay=0)
def stumble(context, failures):
    if context.attempt <= failures:
        raise KeyError(context.attempt)
    return [context.attempt, len(context.task_result.errors)]


@task
@options(autoretry_for=[KeyError], default_retry_delay=600)
def retry_much_later():
    raise KeyError


@task(takes_context=True)
@options(ignore_result=True, autoretry_for=[KeyError], default_retry_delay=0)
def stumble_unrecorded(context):
    if ledger.write("started", "unrecorded") < 3:
        raise KeyError
    ledger.write("done", context.attempt)


@task(takes_context=True)
def die(context, times):
    if context.attempt <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return context.attempt


@task
@options(time_limit=2)
def overrun():
    time.sleep(60)


@task
@options(soft_time_limit=2)
async def overrun_asleep():
    try:
        await asyncio.sleep(60)
    finally:
        ledger.write("done", "cancelled")


@task
async def cancel_itself():
    raise asyncio.CancelledError


@task(takes_context=True)
@options(
    tenant_by="account",
    ordered_by="account",
    throttles=[Throttle("crm", concurrency=1, by="account")],
)
def for_account(context, account, step=0):
    ledger.write("done", step)
    return current_tenant()


@task
@options(unique_by="document")
def reindex(document, revision):
    return revision


@task
@options(on_saturated="wait", saturation_timeout=30)
def patient():
    pass


@task
@options(on_saturated="spill")
def spills():
    pass


@task
@options(postpone=True)
def send_to(queue):
    return echo.using(backend="second", queue_name=queue).enqueue().id


@task
@options(tenant_by="name")
async def meet(name, others):
    """Waits until that many have started, so it shows that they run side by side."""
    await Effect.objects.acreate(name=name)
    while await Effect.objects.acount() < others:
        await asyncio.sleep(0.02)
    return (await whose.aenqueue()).id


@task
def whose():
    return current_tenant()


@task(takes_context=True)
@options(once=True, autoretry_for=[KeyError], default_retry_delay=0)
async def pay(context, name):
    effect = await Effect.objects.acreate(name=name)
    await note.aenqueue(f"receipt {context.attempt}")
    if context.attempt == 1:
        raise KeyError
    return effect.pk


@task
def lose_the_connection():
    connection = connections[router.db_for_write(Effect)]
    connection.ensure_connection()
    connection.connection.close()
