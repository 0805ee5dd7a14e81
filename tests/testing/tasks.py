from celery_watermarks import WatermarkTask


def register(app, ledger):
    @app.task(name="patient", shared=False, base=WatermarkTask, postpone=True)
    def patient():
        app.tasks["noop"].delay()
