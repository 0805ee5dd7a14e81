import os
import time

import time_machine


def register(app, ledger):
    if skew := os.environ.get("CLOCK_SKEW"):
        time_machine.travel(time.time() + float(skew), tick=True).start()

    @app.task(name="hold_at_own_gate", shared=False, bind=True)
    def hold_at_own_gate(self):
        ledger.write("started", None, self.request.hostname)
        ledger.wait_at_gate(self.request.hostname)
