"""A project's handlers, behind the mailbox `orders`."""

import os
import signal

from celery import chain
from celery.exceptions import Reject

from celery_watermarks.mailboxes import Ingress, RemoteError
from tests.mailboxes import shop_pb2

ORDERS = shop_pb2.DESCRIPTOR.services_by_name["Orders"]


class Orders:
    def Get(self, request):
        if request.id == 404:
            raise RemoteError("not_found", "No such order.")
        if request.id == 500:
            return request
        return shop_pb2.Order(id=request.id, customer="Ada")


def register(app, ledger):
    ingress = app.ingress = Ingress(
        app,
        "orders",
        in_workers=app.conf.get("ingress_in_workers", True),
        tracebacks=app.conf.get("ingress_tracebacks", False),
    )
    ingress.bind(ORDERS, Orders())
    for name in ("note", "echo", "hold", "fail", "die", "retry_twice", "add"):
        ingress.route("test", name, name)
    ingress.route("test", "unknown_to_workers", "no_such_task")
    ingress.route("test", "expired", "echo", expires=0.001, countdown=0.01)
    ingress.route("test", "overrun", "hold", time_limit=0.5)

    def handler(function):
        task = app.task(name=function.__name__, shared=False, bind=True)(function)
        ingress.route("test", function.__name__, task)

    @handler
    def show_envelope(self, payload):
        return self.request.envelope

    @handler
    def refuse(self, payload):
        raise RemoteError(*payload)

    @handler
    def reject_it(self, payload):
        raise Reject("no", requeue=False)

    @handler
    def return_a_set(self, payload):
        return {1}

    @handler
    def return_bytes(self, size):
        return bytes(size)

    @handler
    def become_a_chain(self, number):
        return self.replace(chain(app.tasks["add"].s(number, 1), app.tasks["add"].s(10)))

    @handler
    def fail_once(self, name):
        if ledger.write("started", name) == 1:
            raise ValueError(name)
        return name

    @handler
    def die_once(self, name):
        if ledger.write("started", name) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return name

    @handler
    def answer_later(self, call):
        """Its first run steps aside for a while, and its second answers."""
        number, delay = call
        if not self.request.retries:
            raise self.retry(countdown=delay)
        ledger.write("done", number)
        return number * number
