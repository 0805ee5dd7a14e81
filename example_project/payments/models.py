from django.db import models


class Payment(models.Model):
    event = models.CharField(max_length=100, unique=True)
    order = models.ForeignKey("shop.Order", models.PROTECT, related_name="payments")
    cents = models.PositiveIntegerField()

    def __str__(self):
        return f"payment {self.event}"
