"""The forms that change a queue's limits, or a throttle's numbers, for a time."""

from __future__ import annotations

from typing import Any

from django import forms

from celery_watermarks.facts import QueueStatus
from django_celery_watermarks.admin import typed


class OverrideForm(forms.Form):
    """Each field but `lasts` is named after a key of the limits."""

    soft = typed.Count(
        label="Soft mark", least=1, help_text="From this many messages, the queue warns."
    )
    hard = typed.Count(label="Hard mark", help_text="At this many messages, it refuses new work.")
    hard_bytes = typed.Size(
        label="Hard mark for size",
        help_text="It also refuses when its messages take this much, such as 200MB.",
    )
    soft_wait = typed.Wait(
        label="Warn at a wait of",
        help_text="It warns when new work can expect to wait this long, such as 30s.",
    )
    hard_wait = typed.Wait(
        label="Refuse at a wait of",
        help_text="It refuses work that would wait longer than this, such as 5m.",
    )
    tenant_hard = typed.Count(
        label="Most for one tenant",
        help_text="A tenant with this many messages is refused, however much room there is.",
    )
    tenant_weights = typed.Weights(
        label="Tenants' turns",
        help_text="A line such as acme: 3 gives that tenant three turns for each of another's.",
    )
    lasts = typed.Lasting()

    @classmethod
    def limits_of(cls, status: QueueStatus) -> dict[str, Any]:
        limits = {key: getattr(status, key) for key in cls.base_fields if key != "lasts"}
        return limits | {"tenant_weights": status.tenant_weights or None}

    def clean(self) -> None:
        soft, hard = self.cleaned_data.get("soft"), self.cleaned_data.get("hard")
        if soft is not None and hard is not None and soft > hard:
            self.add_error(
                "soft", f"This is above the hard mark of {hard:,}. Lower it, or leave it empty."
            )
        warns, refuses = self.cleaned_data.get("soft_wait"), self.cleaned_data.get("hard_wait")
        if warns and refuses and warns > refuses:
            self.add_error(
                "soft_wait",
                f"It would refuse first, at {typed.exact_time(refuses)}. "
                "Lower this, or leave it empty.",
            )


class ThrottleForm(forms.Form):
    rate = typed.Rate(label="Rate", help_text="How often its tasks may start, such as 10/s.")
    concurrency = typed.Count(
        label="At once", help_text="How many may run at once. With 0, none starts."
    )
    burst = typed.Count(
        label="Burst", least=1, help_text="With a rate, how many may start together after a lull."
    )
    lasts = typed.Lasting()
