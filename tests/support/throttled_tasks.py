"""Tasks with throttles. The last release has none, so there the same tasks are plain."""

import celery_watermarks


def register(app, ledger):
    def throttled(name, **numbers):
        options = {"base": celery_watermarks.WatermarkTask}
        if hasattr(celery_watermarks, "Throttle"):
            options["throttles"] = [celery_watermarks.Throttle(name, **numbers)]
        return app.task(name=name, shared=False, bind=True, ignore_result=True, **options)

    @throttled("one_at_a_time", concurrency=1)
    def one_at_a_time(self, name):
        ledger.write("started", name, self.request.hostname)
        ledger.wait_at_gate()
        ledger.write("done", name, self.request.hostname)

    @throttled("hourly", rate="1/h")
    def hourly(self, name):
        ledger.write("done", name, self.request.hostname)

    @throttled("back_off", concurrency=1)
    def back_off(self):
        self.close_throttle("back_off", 3600)
