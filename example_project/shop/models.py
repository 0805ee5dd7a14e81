from django.db import models


class Order(models.Model):
    email = models.EmailField()
    cents = models.PositiveIntegerField()
    seller = models.SlugField(
        blank=True, db_default="", help_text="Empty for the shop's own goods."
    )
    shipped_at = models.DateTimeField(null=True, blank=True)
    token = models.UUIDField(null=True, unique=True, help_text="Its form's, which orders once.")

    def __str__(self):
        return f"order {self.pk}"


class Receipt(models.Model):
    order = models.ForeignKey(Order, models.PROTECT, related_name="receipts")
    issued_at = models.DateTimeField(auto_now_add=True)

    def __str__(self):
        return f"receipt {self.pk}"


class LedgerEntry(models.Model):
    order = models.ForeignKey(Order, models.PROTECT)
    cents = models.IntegerField()

    def __str__(self):
        return f"ledger entry {self.pk}"


class Export(models.Model):
    csv = models.TextField(blank=True)
    token = models.UUIDField(null=True, unique=True, help_text="Its form's, which exports once.")

    def __str__(self):
        return f"export {self.pk}"
