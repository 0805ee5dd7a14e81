"""An app with its own `Request`, `Strategy`, consumer and pool classes."""

from celery import Task
from celery.concurrency.thread import TaskPool
from celery.worker import state
from celery.worker.consumer import Consumer
from celery.worker.request import Request


class Cooperative(Request):
    def on_failure(self, *args, **kwargs):
        self.task.ledger.write("seen", self.name)
        return super().on_failure(*args, **kwargs)


class NamesItsBase(Request):
    def on_failure(self, *args, **kwargs):
        self.task.ledger.write("seen", self.name)
        return Request.on_failure(self, *args, **kwargs)


class SettlesLater(Request):
    def on_failure(self, *args, **kwargs):
        self.task.ledger.write("seen", self.name)
        self.task.consumer.timer.call_after(0.01, super().on_failure, args, kwargs)


class KnowsItsConsumer(Task):
    def start_strategy(self, app, consumer, **kwargs):
        self.consumer = consumer
        return super().start_strategy(app, consumer, **kwargs)


class OwnStrategy(Task):
    """Its strategy takes no notice of the task's `Request`."""

    def Strategy(self, task, app, consumer):
        def receive(message, body, ack, reject, callbacks):
            request = Cooperative(message, on_ack=ack, on_reject=reject, app=app, task=task)
            if request.revoked():
                return
            state.task_reserved(request)
            if task.goes_straight_to_the_pool:
                request.execute_using_pool(consumer.pool)
            else:
                consumer.on_task_request(request)

        return receive


class OwnConsumer(Consumer):
    def on_ready(self):
        self.app.tasks["cooperative"].ledger.write("own", "consumer")
        super().on_ready()


class OwnPool(TaskPool):
    def on_start(self):
        self.app.tasks["cooperative"].ledger.write("own", "pool")


TASKS = {
    "cooperative": {"Request": f"{__name__}:Cooperative"},
    "names its base": {"Request": NamesItsBase},
    "settles later": {"Request": SettlesLater, "base": KnowsItsConsumer},
    "own strategy": {"base": OwnStrategy, "goes_straight_to_the_pool": False},
    "straight to the pool": {"base": OwnStrategy, "goes_straight_to_the_pool": True},
}


def register(app, ledger):
    def fail():
        raise ValueError("boom")

    for name, options in TASKS.items():
        app.task(name=name, shared=False, ledger=ledger, **options)(fail)
