"""Tasks that derive from `WatermarkTask`."""

from celery import signature

from celery_watermarks import WatermarkTask


def register(app, ledger):
    def task(**options):
        def define(function):
            options.update(name=function.__name__, base=WatermarkTask, shared=False, bind=True)
            return app.task(**options)(function)

        return define

    @task()
    def marked(self, name=None):
        ledger.write("done", name)
        return name

    @task(control=True)
    def urgent(self, name=None):
        ledger.write("done", name)
        return name

    @task(on_saturated="wait", saturation_timeout=120, ignore_result=True)
    def patient(self, name=None):
        ledger.write("done", name)

    def forward(self, signatures):
        ledger.write("started", self.request.retries)
        for other in signatures:
            signature(other, app=app).apply_async()
        return "forwarded"

    for name, options in {
        "postponing": {"autoretry_for": (Exception,), "max_retries": 0},
        "postponing_briefly": {"postpone_max_age": 1},
    }.items():
        app.task(name=name, base=WatermarkTask, shared=False, bind=True, postpone=True, **options)(
            forward
        )
