from django.db import models


class Payment(models.Model):
    event = models.CharField(max_length=100, unique=True)
    order = models.ForeignKey("shop.Order", models.PROTECT, related_name="payments")
    cents = models.PositiveIntegerField()
    is_refunded = models.BooleanField(default=False)

    def __str__(self):
        return f"payment {self.event}"
