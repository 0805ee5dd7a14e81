from django.db import models


class Effect(models.Model):
    """Something that a task or a view wrote. Nothing keeps it from being written twice."""

    name = models.CharField(max_length=100)

    def __str__(self):
        return self.name
