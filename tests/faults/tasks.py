import os
import signal
import time

import time_machine
from celery.signals import worker_ready
from celery.worker.state import active_requests


def register(app, ledger):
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

    @app.task(name="hold_at_own_gate", shared=False, bind=True)
    def hold_at_own_gate(self):
        ledger.write("started", None, self.request.hostname)
        ledger.wait_at_gate(self.request.hostname)
