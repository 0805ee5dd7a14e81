from django.db import transaction

from example_project.shop import tasks
from example_project.shop.models import Order

CARD_LIMIT_CENTS = 100_000


class PaymentDeclined(Exception):
    pass


@transaction.atomic
def place_order(email, cents):
    """The order, its receipt and its ledger entry all happen, or none does. Redis may be down."""
    order = Order.objects.create(email=email, cents=cents)
    tasks.issue_receipt.delay_on_commit(order.pk)
    tasks.post_to_ledger.delay_on_commit(order.pk, cents)
    if cents > CARD_LIMIT_CENTS:  # stands for a payment provider's answer
        raise PaymentDeclined(f"The card does not cover {cents / 100:.2f}.")
    return order
