"""Tasks that feed a queue, or wait for room in one."""

from celery_watermarks import WatermarkTask, feed


def register(app, ledger):
    def rows(name, count, queue="celery", first=0):
        note = app.tasks["note"]
        return (note.s(f"{name}{n}").set(queue=queue) for n in range(first, count))

    def begin(name, together=1):
        """Returns which run this is, once so many tasks hold a slot."""
        run = ledger.write("started", name)
        if ledger.count("started") >= together:
            ledger.open_gate("together")
        ledger.wait_at_gate("together")
        return run

    def task(name, **options):
        return app.task(name=name, base=WatermarkTask, shared=False, **options)

    def run_import(name, count, queue="celery", together=1):
        begin(name, together)
        return feed(rows(name, count, queue))

    task("importing")(run_import)
    task("importing_politely", postpone=True, autoretry_for=(Exception,), max_retries=0)(run_import)
    task("importing_briefly", postpone=True, postpone_max_age=1.5)(run_import)

    @task("waiting")
    def waiting(name, count, queue="celery", together=1):
        begin(name, together)
        for row in rows(name, count, queue):
            row.apply_async(on_saturated="wait", saturation_timeout=600)
        return count

    @task("importing_what_changes", postpone=True)
    def importing_what_changes():
        feed(rows("a", 100, first=begin("a")))

    @task("importing_twice", postpone=True)
    def importing_twice():
        return [feed(rows("a", 15), skip=3), feed(rows("b", 15))]

    @task("sending_then_importing", postpone=True)
    def sending_then_importing():
        begin("a")
        app.tasks["note"].delay("first")
        feed(rows("a", 100))

    @task("holding")
    def holding():
        begin("holding")
        ledger.wait_at_gate()
