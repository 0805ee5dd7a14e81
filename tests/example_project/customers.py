"""`python -m tests.example_project.customers ORDERS SECONDS`

Places orders, a fifth of which are rolled back. Then waits for all their work, and reports.
"""

import json
import sys
import time
from collections import Counter

import django
from kombu.exceptions import OperationalError

from celery_watermarks import WatermarksError, queue_status
from example_project import celery_app

django.setup()

from django_celery_watermarks.models import DeadLetter, InboxEntry, OutboxMessage  # noqa: E402
from example_project.shop import checkout, models  # noqa: E402


def place_orders(count, seconds):
    began, declined = time.monotonic(), 0
    for number in range(count):
        time.sleep(max(began + seconds * number / count - time.monotonic(), 0))
        cents = checkout.CARD_LIMIT_CENTS + 1 if number % 5 == 0 else 100
        try:
            checkout.place_order("customer@example.com", cents)
        except checkout.PaymentDeclined:
            declined += 1
    return declined


def is_idle():
    # Twice, since work passes from the table to the queues and back.
    try:
        return all(
            not OutboxMessage.objects.pending().exists()
            and not any(status.depth for status in queue_status(celery_app))
            for _ in range(2)
        )
    except (OperationalError, WatermarksError):
        return False


def how_often(model):
    """How many orders have none of these, how many have one, and so on."""
    of_order = Counter(model.objects.values_list("order_id", flat=True))
    orders = {*models.Order.objects.values_list("pk", flat=True), *of_order}
    return Counter(of_order[order] for order in orders)


rolled_back = place_orders(int(sys.argv[1]), float(sys.argv[2]))
while models.Receipt.objects.count() < 0.9 * models.Order.objects.count():
    time.sleep(0.2)
print("Nearly done.")
while not is_idle():
    time.sleep(0.2)
statuses = queue_status(celery_app)
report = {
    "committed": models.Order.objects.count(),
    "rolled back": rolled_back,
    "receipts per order": how_often(models.Receipt),
    "ledger entries per order": how_often(models.LedgerEntry),
    "inbox entries": InboxEntry.objects.count(),
    "outbox rows": OutboxMessage.objects.count(),
    "messages stored": sum(status.counters.get("accepted", 0) for status in statuses),
    "dead letters": DeadLetter.objects.count() + sum(status.dead for status in statuses),
}
print("Redelivered:", sum(status.counters.get("redelivered", 0) for status in statuses))
print(json.dumps(report))
