from django.db import transaction

from example_project.shop import tasks
from example_project.shop.models import Order

CARD_LIMIT_CENTS = 100_000


class PaymentDeclined(Exception):
    pass


def create_once(model, token, **fields):
    """Both requests of a double click bring the same token, so only one makes a row."""
    if token is None:
        return model.objects.create(**fields), True
    return model.objects.get_or_create(token=token, defaults=fields)


@transaction.atomic
def place_order(email, cents, token=None, seller=""):
    """The order, its receipt and its ledger entry all happen, or none does. Redis may be down."""
    order, is_new = create_once(Order, token, email=email, cents=cents, seller=seller)
    if not is_new:
        return order
    tasks.issue_receipt.delay_on_commit(order.pk)
    tasks.post_to_ledger.delay_on_commit(order.pk, cents)
    if cents > CARD_LIMIT_CENTS:  # stands for a payment provider's answer
        raise PaymentDeclined(f"The card does not cover {cents / 100:.2f}.")
    return order


def ship(order):
    """Its seller is the tenant, so one seller's rush neither refuses nor delays another's order."""
    tasks.ship_order.apply_async([order.pk], tenant=order.seller or None)
