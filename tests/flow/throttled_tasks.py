"""Tasks for the tests of what a worker does about throttles, order and pauses."""

import os

from celery_watermarks import Throttle, WatermarkTask


def register(app, ledger):
    def task(**options):
        def define(function):
            given = {"name": function.__name__, "shared": False, "base": WatermarkTask, **options}
            return app.task(**given)(function)

        return define

    slots = Throttle("slots", concurrency=int(os.environ.get("TEST_SLOTS", 1)), by="account")

    def hold(name, gate):
        ledger.write("started", name)
        ledger.wait_at_gate(gate)
        ledger.write("done", name)

    @task(throttles=[slots], tenant_by="account")
    def limited(account, name, gate="gate"):
        hold(name, gate)

    @task(ordered_by="account", tenant_by="account")
    def ordered(account, name, gate="gate"):
        hold(name, gate)

    if os.environ.get("TEST_CLASH"):
        task(name="elsewhere", queue="other", throttles=[Throttle("slots", rate="1/s")])(hold)
