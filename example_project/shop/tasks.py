"""Every task here is a `WatermarkTask`, which example_project/celery.py makes the default."""

import csv
import io
import logging
import time

from celery import chord, shared_task
from django.core.mail import send_mail
from django.utils import timezone

from celery_watermarks import Throttle
from example_project.shop.models import Export, LedgerEntry, Order, Receipt

logger = logging.getLogger(__name__)

CARRIER_SECONDS = 0.25
ORDERS_PER_PAGE = 100
# The mail provider's limit is for the whole shop, so every task that sends mail shares it.
MAIL = Throttle("mail", rate="50/s")


@shared_task(queue="receipts", once=True)
def issue_receipt(order_id):
    receipt = Receipt.objects.create(order_id=order_id)
    # An email cannot be rolled back, so it is a task of its own, sent only if this one commits.
    email_receipt.delay_on_commit(receipt.pk)


@shared_task(queue="receipts", autoretry_for=(OSError,), retry_backoff=True, throttles=[MAIL])
def email_receipt(receipt_id):
    receipt = Receipt.objects.select_related("order").get(pk=receipt_id)
    text = f"Thank you for {receipt.order}: {receipt.order.cents / 100:.2f} paid."
    send_mail(f"Your {receipt}", text, "shop@example.com", [receipt.order.email])


@shared_task(queue="ledger", once=True)
def post_to_ledger(order_id, cents):
    LedgerEntry.objects.create(order_id=order_id, cents=cents)


@shared_task(queue="orders")
def ship_order(order_id):
    time.sleep(CARRIER_SECONDS)  # stands for a call to a slow carrier
    Order.objects.filter(pk=order_id, shipped_at=None).update(shipped_at=timezone.now())
    if seller := Order.objects.get(pk=order_id).seller:
        email_seller.delay(seller)


@shared_task(queue="receipts", unique_by="seller", debounce=3, throttles=[MAIL])
def email_seller(seller):
    """A burst of shipments makes one email, after the last of them."""
    waiting = Order.objects.filter(seller=seller, shipped_at=None).count()
    text = f"Orders that are still to be shipped: {waiting}."
    send_mail("Your orders are on their way", text, "shop@example.com", [f"{seller}@example.com"])


@shared_task(queue="orders", control=True)
def page_operator(text):
    logger.warning("Paging the operator: %s", text)


@shared_task(queue="exports", once=True)
def start_export(export_id):
    ids = list(Order.objects.order_by("pk").values_list("pk", flat=True))
    pages = [ids[at : at + ORDERS_PER_PAGE] for at in range(0, len(ids), ORDERS_PER_PAGE)]
    header = [export_page.s(page[0], page[-1]) for page in pages]
    # Through the outbox, so that the fan-out happens once however often this task is delivered.
    chord(header, finish_export.s(export_id)).apply_async(outbox=True)


@shared_task(queue="exports", ignore_result=False)
def export_page(first_id, last_id):
    orders = Order.objects.filter(pk__range=(first_id, last_id)).order_by("pk")
    page = io.StringIO()
    csv.writer(page, lineterminator="\n").writerows(orders.values_list("pk", "cents"))
    return page.getvalue()


@shared_task(queue="exports")
def finish_export(pages, export_id):
    Export.objects.filter(pk=export_id).update(csv="order,cents\n" + "".join(pages))
