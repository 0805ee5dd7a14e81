import os
import signal

from celery import signature
from celery.exceptions import Ignore
from django.apps import apps
from django.db import IntegrityError, router

from celery_watermarks import WatermarkTask, feed


def write(name):
    return apps.get_model("site", "Effect").objects.create(name=name).pk


def register(app, ledger):
    def task(name=None, **options):
        def define(function):
            named = {"name": name or function.__name__, "shared": False, "bind": True}
            return app.task(base=WatermarkTask, **named, **options)(function)

        return define

    def note(self, name=None):
        ledger.write("done", name, self.request.hostname)
        return name

    task("ours")(note)
    task("spills", on_saturated="spill")(note)
    task("urgent", control=True)(note)
    task("on_server", using="server")(note)

    @task(once=True, before_start=lambda *_: ledger.write("entering"))
    def pay(self, name, hold=False, then=None):
        """Writes an effect, and perhaps an outbox row. Returns the effect's primary key."""
        pk = write(name)
        if then:
            app.tasks["ours"].delay_on_commit(then)
        ledger.write("started", name, self.request.hostname)
        if hold:
            ledger.wait_at_gate()
        return {"effect": pk}

    @task(once=True, postpone=True)
    def feed_once(self, count):
        write("fed")
        return feed(app.tasks["ours"].s(n) for n in range(count))

    @task(once=True, using="server")
    def pay_on_server(self):
        app.tasks["ours"].delay_on_commit()

    @task(once=True, autoretry_for=(KeyError,), retry_kwargs={"countdown": 0})
    def stumble(self, how):
        """Ends as `how` says the first time, and well after that."""
        write(how)
        app.tasks["ours"].delay_on_commit(how)
        if ledger.write("started", how) > 1:
            return "well"
        if how == "retry":
            raise self.retry(countdown=0)
        if how == "quiet retry":
            return self.retry(countdown=0, throw=False)
        if how == "ignore":
            raise Ignore
        if how == "unserializable":
            return object()
        if how == "swallowed":
            try:
                write(None)
            except IntegrityError:
                return "swallowed"
        raise {"autoretry": KeyError, "fail": ValueError}[how]

    @task(once=True)
    def count_down(self, number):
        write(f"number {number}")
        return self.replace(count_down.s(number - 1)) if number else "lift-off"

    @task(once=True)
    def die_after_commit(self, name):
        from django.db import transaction

        ledger.write("started", name)
        alias = router.db_for_write(apps.get_model("site", "Effect"))
        transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL), alias)
        return [write(name)]

    @task(postpone=True)
    def write_then_send(self, other):
        app.tasks["ours"].delay_on_commit("written")
        signature(other, app=app).apply_async()
