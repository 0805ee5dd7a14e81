"""The scenes. Each checks what it shows against the ledger, and fails if that is untrue."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from django.conf import settings
from django.db.models import Count

from celery_watermarks import QueueSaturated, queue_status
from devtools.demo import shop
from devtools.demo.fleet import CONCURRENCY, NAMES, Fleet
from devtools.demo.ledger import Entry, Kind
from devtools.demo.screen import Screen
from devtools.demo.shop import CONTROL_TASK, QUEUE
from devtools.servers import RedisServer
from django_celery_watermarks.models import OutboxMessage
from example_project import celery_app
from example_project.shop import checkout, tasks
from example_project.shop.models import Order, Receipt

T = TypeVar("T")

FRAME_SECONDS = 0.05
ORDERS_PER_FRAME = 4
# On a busy machine the sender slows down, but the workers, which mostly sleep, do not. So during
# the flood they may start only one order for every few that are sent.
SENDS_PER_START = 3
REFUSALS_TO_SHOW = 100
ORDERS_IN_THE_OUTAGE = 40
DECLINED_IN_THE_OUTAGE = 10
CUSTOMER = "customer@example.com"
BIG_SELLER = "acme"
SMALL_SELLERS = ("bakery", "books", "florist", "potter", "tailor")

_OPTIONS = settings.CELERY_BROKER_TRANSPORT_OPTIONS
SOFT, HARD = (_OPTIONS["watermarks"][QUEUE][mark] for mark in ("soft", "hard"))
LEASE_SECONDS = _OPTIONS["lease_seconds"]


class SceneFailed(Exception):
    """Something that the demo is meant to show did not happen."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise SceneFailed(complaint)


def _order_from(seller: str) -> Order:
    return Order(email=CUSTOMER, cents=999, seller=seller)


class Demo:
    def __init__(self, server: RedisServer, fleet: Fleet, screen: Screen) -> None:
        self.sent = 0
        self.accepted: set[str] = set()
        self.refused: dict[str, QueueSaturated] = {}
        self._server = server
        self._fleet = fleet
        self._screen = screen
        self._ledger = shop.ledger()
        self._unsent: list[Order] = []
        self._flooding_seller = BIG_SELLER

    def play(self) -> None:
        self._start_workers()
        self._cross_the_soft_mark()
        self._share_between_tenants()
        self._hit_the_hard_mark()
        self._send_a_control_task()
        self._kill_a_worker()
        self._drain()
        self._stop_redis()

    def completed(self) -> set[str]:
        return {entry.task for entry in self._ledger.read("completed")}

    def _start_workers(self) -> None:
        self._screen.heading(f'Queue "{QUEUE}": soft mark {SOFT} (the | in the bar), hard {HARD}')
        capacity = len(NAMES) * CONCURRENCY / tasks.CARRIER_SECONDS
        self._screen.say(
            f"Starting workers {' and '.join(NAMES)}, good for {capacity:.0f} orders a second."
        )
        self._fleet.start()
        self._until("the workers to start", lambda: len(self._ledger.read("ready")) == len(NAMES))

    def _cross_the_soft_mark(self) -> None:
        self._screen.heading(f'1. A flood from the seller "{BIG_SELLER}" crosses the soft mark')
        self._ledger.ration_starts()
        [opened, *_] = self._until("an episode", lambda: self._ledger.read("opened"), flood=True)
        require(not self.refused, "an order was refused before the episode opened")
        require(opened.depth >= SOFT, f"the episode opened early, at depth {opened.depth}")
        self._screen.say(f"An episode opened at depth {opened.depth}. Nothing is refused yet.")

    def _share_between_tenants(self) -> None:
        self._screen.heading(
            "2. That seller is refused; the others are neither refused nor delayed"
        )
        [first, *_] = self._until("a refusal", lambda: list(self.refused.values()), flood=True)
        require((first.reason, first.tenant) == ("tenant", BIG_SELLER), f"the refusal was: {first}")
        self._screen.say(f"The send raised {type(first).__name__}: {first}")

        orders = Order.objects.bulk_create(map(_order_from, SMALL_SELLERS))
        backlog = self.accepted.difference(self._starts())
        require(all(map(self._ship, orders)), "another seller's order was refused")
        names = set(map(str, orders))
        self._until("their orders", lambda: names.issubset(self._starts()), flood=True)
        # Counted in starts, not in seconds, so that it holds on a busy machine too.
        starts = self._starts()
        overtaken = len(backlog.difference(starts[: max(map(starts.index, names))]))
        require(overtaken >= len(backlog) * 0.8, f"they overtook {overtaken} of {len(backlog)}")
        self._screen.say(
            f"{len(orders)} other sellers sent an order each. All got in, and started before "
            f"{overtaken} of the {len(backlog)} that {BIG_SELLER} had waiting."
        )

    def _hit_the_hard_mark(self) -> None:
        self._screen.heading("3. The shop's own orders fill the rest, and the hard mark refuses")
        self._flooding_seller, self._unsent = "", []
        earlier = len(self.refused)

        def refusals() -> list[QueueSaturated]:
            return list(self.refused.values())[earlier:]

        [first, *_] = self._until("a refusal", refusals, flood=True)
        self._screen.say(f"The send raised {type(first).__name__}: {first}")
        self._until("more refusals", lambda: len(refusals()) >= REFUSALS_TO_SHOW, flood=True)
        depths = {refusal.depth for refusal in refusals()}
        require(depths == {HARD}, f"orders were refused at depths {sorted(depths)}, not {HARD}")
        self._screen.say(f"{len(refusals())} more refusals, each at a depth of exactly {HARD}.")

    def _send_a_control_task(self) -> None:
        self._screen.heading("4. A control task gets through first")
        # Workers free places all the time: fill them, so that it meets a full queue.
        while self._send_order():
            require(self._depth() <= HARD, "the depth passed the hard mark")
        orders = set(self.accepted)
        admitted = self._send(CONTROL_TASK, lambda: tasks.page_operator.delay("shipping is behind"))
        self._ledger.stop_rationing()
        require(admitted, "the control task was refused")
        self._until("the control task", lambda: self._find("completed", CONTROL_TASK))

        starts = self._starts()
        overtaken = len(orders.difference(starts[: starts.index(CONTROL_TASK)]))
        # Orders that the workers had already claimed stay ahead of it.
        require(overtaken >= HARD * 0.8, f"the control task overtook only {overtaken} orders")
        self._screen.say(f"The full queue admitted it, and it ran before {overtaken} older orders.")

    def _kill_a_worker(self) -> None:
        self._screen.heading("5. A worker is killed in the middle of a task")
        self._ledger.make_next_order_hang()
        [hung] = self._until("an order to hang", lambda: self._ledger.read("hung"))
        self._fleet.kill(hung.worker)
        killed_at = time.monotonic()
        self._screen.say(f"kill -9 {hung.worker}, which is running {hung.task}.")

        [_, again, *_] = self._until(
            f"{hung.task} to start again",
            lambda: starts if len(starts := self._find("started", hung.task)) > 1 else [],
            seconds=LEASE_SECONDS + 5,
        )
        require(again.worker != hung.worker, f"{hung.task} started twice on {hung.worker}")
        self._screen.say(
            f"Its {LEASE_SECONDS} s lease ran out: {again.worker} started {hung.task} "
            f"{time.monotonic() - killed_at:.1f} s after the kill."
        )

    def _drain(self) -> None:
        self._screen.heading("6. The backlog drains")
        [closed, *_] = self._until("the episode to close", lambda: self._ledger.read("closed"))
        self._screen.say(f"The episode closed at depth {closed.depth}.")
        self._until("an empty queue", lambda: self._depth() == 0)
        self._screen.say("The queue is empty.")

        signals = [len(self._ledger.read("opened")), len(self._ledger.read("closed"))]
        require(signals == [1, 1], f"the episode's signals were sent {signals} times, not once")
        require(self.completed().isdisjoint(self.refused), "a refused order ran")

    def _stop_redis(self) -> None:
        self._screen.hide_depth()
        self._screen.heading("7. Redis is stopped while orders are taken")
        self._server.stop()
        orders = [checkout.place_order(CUSTOMER, 999).pk for _ in range(ORDERS_IN_THE_OUTAGE)]
        for _ in range(DECLINED_IN_THE_OUTAGE):
            with suppress(checkout.PaymentDeclined):
                checkout.place_order(CUSTOMER, checkout.CARD_LIMIT_CENTS + 1)
        waiting = OutboxMessage.objects.pending().filter(task=tasks.issue_receipt.name)
        self._until("the relay to notice", waiting.exclude(last_error="").exists, bar=False)
        require(waiting.count() == len(orders), f"the outbox holds {waiting.count()} receipts")
        self._screen.say(
            f"{len(orders)} orders were committed, and {DECLINED_IN_THE_OUTAGE} were rolled back. "
            f"{waiting.count()} receipts wait in the outbox."
        )

        self._server.start()
        self._screen.say("Redis is started again.")
        self._until("the receipts", lambda: len(self._emails()) >= len(orders), bar=False)
        self._until("empty queues", self._is_idle, bar=False)
        issued = dict(Receipt.objects.values_list("order").annotate(Count("pk")))
        require(issued == dict.fromkeys(orders, 1), f"the receipts for each order are {issued}")
        emails = self._emails()
        require(len(set(emails)) == len(emails) == len(orders), f"{len(emails)} emails went out")
        self.sent += len(emails)
        self.accepted.update(str(receipt) for receipt in Receipt.objects.all())
        self._screen.say(
            f"{len(emails)} receipts went out: one for each committed order, and none for the rest."
        )

    def _emails(self) -> list[str]:
        completed = self._ledger.read("completed")
        return [entry.task for entry in completed if entry.task.startswith("receipt")]

    def _is_idle(self) -> bool:
        depths = (status.depth for status in queue_status(celery_app))
        return not OutboxMessage.objects.pending().exists() and not any(depths)

    def _until(
        self,
        what: str,
        condition: Callable[[], T],
        *,
        flood: bool = False,
        bar: bool = True,
        seconds: float = 30,
    ) -> T:
        """Draw frames, sending orders if `flood`, until `condition` returns something true."""
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            require(time.monotonic() < deadline, f"waited {seconds} s for {what}")
            crashed = self._fleet.crashed()
            require(not crashed, f"{' and '.join(crashed)} exited unasked")
            time.sleep(FRAME_SECONDS)
            if flood:
                for _ in range(ORDERS_PER_FRAME):
                    self._send_order()
            if bar and self.sent:
                status = queue_status(celery_app, QUEUE)
                self._screen.show_depth(status.depth, status.state, len(self.refused))
        return result

    def _send_order(self) -> bool:
        if not self._unsent:
            # Many at once, since each write waits its turn behind the workers' writes.
            orders = (_order_from(self._flooding_seller) for _ in range(HARD))
            self._unsent += Order.objects.bulk_create(orders)
        if self.sent % SENDS_PER_START == 0:
            self._ledger.permit_a_start()
        return self._ship(self._unsent.pop(0))

    def _ship(self, order: Order) -> bool:
        return self._send(str(order), lambda: checkout.ship(order))

    def _send(self, name: str, send: Callable[[], object]) -> bool:
        self.sent += 1
        try:
            send()
        except QueueSaturated as refusal:
            self.refused[name] = refusal
            return False
        self.accepted.add(name)
        return True

    def _starts(self) -> list[str]:
        return [entry.task for entry in self._ledger.read("started")]

    def _find(self, kind: Kind, task: str) -> list[Entry]:
        return [entry for entry in self._ledger.read(kind) if entry.task == task]

    def _depth(self) -> int:
        return queue_status(celery_app, QUEUE).depth
