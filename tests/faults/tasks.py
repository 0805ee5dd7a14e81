import os
import signal
import socket
import time

import time_machine
from celery.signals import worker_ready
from celery.worker.state import active_requests, reserved_requests
from kombu.utils.imports import symbol_by_name


def quit_after(owner, name):
    """SIGQUIT lands as the method returns, once the worker has two tasks."""
    original, main, sent = getattr(owner, name), os.getpid(), []

    def method(*args):
        returned = original(*args)
        if os.getpid() == main and len(reserved_requests) == 2 and not sent:
            sent.append(True)
            signal.raise_signal(signal.SIGQUIT)
        return returned

    setattr(owner, name, method)


def register(app, ledger):
    if target := os.environ.get("QUIT_AFTER"):
        owner, _, name = target.rpartition(".")
        quit_after(symbol_by_name(owner), name)

    if skew := os.environ.get("CLOCK_SKEW"):
        time_machine.travel(time.time() + float(skew), tick=True).start()

    if os.environ.get("QUIT_IN_A_TIMER"):

        def quit_once_a_task_runs():
            if active_requests and ledger.count("started") and ledger.write("quit") == 1:
                signal.raise_signal(signal.SIGQUIT)

        @worker_ready.connect(weak=False)
        def start_timer(sender, **_):
            sender.timer.call_repeatedly(0.05, quit_once_a_task_runs)

    def complain(*_):
        raise ValueError("on_retry is broken")

    @app.task(name="hold_and_resist_cancelling", shared=False, acks_late=False, on_retry=complain)
    def hold_and_resist_cancelling():
        ledger.write("started")
        ledger.wait_at_gate()

    @app.task(name="hold_and_resolve", shared=False)
    def hold_and_resolve():
        ledger.write("started")
        while True:
            socket.getaddrinfo("127.0.0.1", 0)
            time.sleep(0.001)

    @app.task(name="hold_at_own_gate", shared=False, bind=True)
    def hold_at_own_gate(self):
        ledger.write("started", None, self.request.hostname)
        ledger.wait_at_gate(self.request.hostname)
