"""Workers import this module, so one of them is always the mailbox's dispatcher."""

from celery import shared_task

from celery_watermarks import Mailbox
from celery_watermarks.mailboxes import Ingress
from example_project.celery import app
from example_project.payments.models import Payment
from example_project.shop.models import Order

SERVICE = "shop.Payments"


def _order_of(event):
    """The ordering key. An order's events run one at a time, so a refund finds its payment."""
    return ("order", event["order"])


@shared_task(queue="orders", ordered_by=_order_of)
def record_payment(event):
    # The provider may repeat an event long after the mailbox has forgotten its key.
    details = {"order": Order.objects.get(pk=event["order"]), "cents": event["cents"]}
    Payment.objects.get_or_create(event=event["id"], defaults=details)


@shared_task(queue="orders", ordered_by=_order_of)
def record_refund(event):
    payment = Payment.objects.get(event=event["payment"])
    payment.is_refunded = True
    payment.save()


mailbox = Mailbox(app, "payments")
# An event of any other type becomes a dead letter, to be replayed once it has a route.
ingress = Ingress(app, mailbox)
ingress.route(SERVICE, "captured", record_payment)
ingress.route(SERVICE, "refunded", record_refund)
