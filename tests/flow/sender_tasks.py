from celery_watermarks import Throttle, WatermarkTask, current_tenant


def register(app, ledger):
    def task(**options):
        def define(function):
            named = {"name": function.__name__, "shared": False, "bind": True}
            return app.task(base=WatermarkTask, **named, **options)(function)

        return define

    @task()
    def whose(self, *_):
        ledger.write("tenant", current_tenant())
        return self.tenant

    @task(tenant_by="account")
    def fan_out(self, account):
        (whose.si() | whose.si()).delay()

    @task(ordered_by="key")
    def in_order(self, key, name, how=""):
        ledger.write("started", name)
        if how == "retry" and not self.request.retries:
            raise self.retry(countdown=0.2)
        if how == "replace":
            return self.replace(app.signature("note", [f"{name} replaced"]))
        if how == "fail" and ledger.write("failing") == 1:
            raise KeyError(name)
        return ledger.write("done", name)

    @task(unique_by="document")
    def reindex(self, document, version):
        ledger.write("reindexed", version)
        return [self.request.id, self.request.root_id, self.request.correlation_id, version]

    @task(throttles=[Throttle("crm", concurrency=5, by="account")])
    def call_crm(self, account, told_to_wait=False):
        if told_to_wait:
            self.close_throttle("crm", 3600)
        ledger.write("called", account)

    @task(time_limit=0.2)
    def overrun(self):
        ledger.wait_at_gate()
