"""Tasks that are sent from a loop, and tasks whose bodies run one."""

import asyncio

from celery_watermarks import QueueSaturated, WatermarkTask, afeed, current_tenant


class Forgiving(WatermarkTask):
    def apply_async(self, *args, **options):
        try:
            return super().apply_async(*args, **options)
        except QueueSaturated:
            return "forgiven"


def register(app, ledger):
    def task(name, base=WatermarkTask, **options):
        return app.task(name=name, base=base, shared=False, **options)

    @task("ours")
    def ours(value=None):
        return value

    @task("forgiving", base=Forgiving)
    def forgiving():
        pass

    @task("child", bind=True)
    def child(self):
        ledger.write("child", [current_tenant(), self.request.parent_id])

    @task("parent")
    def parent(count):
        async def send():
            await asyncio.gather(*(child.adelay() for _ in range(count)))

        asyncio.run(send())

    @task("importing", postpone=True)
    def importing(count):
        async def rows():
            for number in range(count):
                yield app.tasks["note"].s(number)

        ledger.write("started", "importing")
        return asyncio.run(afeed(rows()))

    @task("waiting_for_itself")
    def waiting_for_itself():
        async def send():
            while True:
                await ours.aapply_async(on_saturated="wait", saturation_timeout=600)

        asyncio.run(send())
