"""The tasks of a test project. Those without a `base` are plain Celery tasks.

This module does not import the package, so that a project can use the URL alone.
"""

import os
import signal
import time
from asyncio import CancelledError

from celery import signature
from celery.exceptions import Ignore, Reject


def register(app, ledger):
    def task(function=None, **options):
        def define(function):
            return app.task(name=function.__name__, shared=False, bind=True, **options)(function)

        return define(function) if function else define

    @task
    def note(self, name=None):
        ledger.write("done", name, self.request.hostname)
        return name

    @task(ignore_result=True)
    def noop(self, *args):
        pass

    @task
    def add(self, x, y):
        return x + y

    @task
    def total(self, numbers):
        return sum(numbers)

    @task
    def echo(self, value):
        return value

    @task
    def hold(self, name=None, gate="gate"):
        ledger.write("started", name, self.request.hostname)
        ledger.wait_at_gate(gate)
        ledger.write("done", name, self.request.hostname)
        return name

    @task
    def work(self, name, seconds, busy=False):
        ledger.write("started", name, self.request.hostname)
        ends = time.monotonic() + seconds
        while time.monotonic() < ends:
            if not busy:
                time.sleep(min(seconds, 0.05))
        ledger.write("done", name, self.request.hostname)

    @task
    def fail(self, text="boom"):
        raise ValueError(text)

    @task(max_retries=1)
    def flaky(self, name=None, gate="mended"):
        """Fails, after one retry, until its gate is open."""
        ledger.write("started", name, self.request.hostname)
        if not ledger.redis.exists(f"open:{gate}"):
            raise self.retry(exc=ValueError(f"not mended: {name}"), countdown=0)
        ledger.write("done", name, self.request.hostname)
        return name

    @task(throws=(KeyError,))
    def expected(self):
        raise KeyError

    @task(dead_letter=False)
    def opted_out(self):
        raise ValueError

    def failing_hook(self, *args):
        raise RuntimeError("the pager is down")

    @task(on_failure=failing_hook)
    def fail_twice_over(self):
        raise ValueError

    @task
    def escape(self, name):
        ledger.write("started", name)
        raise {
            "CancelledError": CancelledError,
            "MemoryError": MemoryError,
            "SystemExit": SystemExit,
        }[name]

    @task
    def ignore(self):
        raise Ignore

    @task
    def reject(self, requeue):
        ledger.write("started", "reject")
        raise Reject("no", requeue=requeue)

    @task
    def die(self, name="poison"):
        ledger.write("started", name, self.request.hostname)
        os.kill(os.getpid(), signal.SIGKILL)

    @task
    def retry_twice(self, name=None):
        ledger.write("started", name)
        if self.request.retries < 2:
            raise self.retry(countdown=0)
        return self.request.retries

    @task(autoretry_for=(ValueError,), retry_kwargs={"countdown": 0})
    def autoretry_twice(self):
        if self.request.retries < 2:
            raise ValueError
        return self.request.retries

    @task
    def become(self, other):
        return self.replace(signature(other, app=app))

    @task
    def on_error(self, task_id, name=None):
        ledger.write("errback", name or task_id)

    @task
    def send(self, signatures, after_retry=False):
        """Sends each from its body. Returns "sent", or the refusal's reason, for each."""
        if after_retry and not self.request.retries:
            raise self.retry(countdown=0)
        outcomes = []
        for other in signatures:
            try:
                signature(other, app=app).apply_async()
                outcomes.append("sent")
            except Exception as error:
                outcomes.append(getattr(error, "reason", repr(error)))
        return outcomes
