"""What a confirmation asks before a replay or a discard."""

from __future__ import annotations

from typing import Any

from django import forms

from celery_watermarks import ConfigurationError, dead_letters
from django_celery_watermarks import conf


class DiscardForm(forms.Form):
    chosen = forms.CharField(widget=forms.HiddenInput)
    """What the confirmation showed, signed: exactly those letters are acted on."""

    def options(self) -> dict[str, Any]:
        """The fields of the job."""
        return {}


class ReplayForm(DiscardForm):
    to = forms.CharField(
        label="Send to queue",
        required=False,
        help_text="Leave it empty to send each letter to its own queue.",
    )
    rate = forms.CharField(
        label="No faster than",
        required=False,
        help_text="Such as 10/s or 100/m. Leave it empty to send them at once.",
    )
    wait = forms.BooleanField(
        label="Wait for room",
        required=False,
        help_text="Send them as the queue drains, and leave room for new work.",
    )
    force = forms.BooleanField(
        label="Pass the hard mark",
        required=False,
        help_text="With neither of these, letters that a full queue refuses stay here.",
    )
    warned_of = forms.CharField(widget=forms.HiddenInput, required=False)
    """The queue that the operator has been warned of. Naming it a second time sends to it."""

    def clean_to(self) -> str:
        to = str(self.cleaned_data["to"])
        try:
            dead_letters.check_target(to or None)
        except ConfigurationError as error:
            raise forms.ValidationError(str(error)) from error
        is_new = to and to != self.data.get("warned_of", "").strip()
        if is_new and (warnings := dead_letters.warnings_about(conf.celery_app(), [to])):
            self.data = {**{name: self.data.get(name) for name in self.data}, "warned_of": to}
            raise forms.ValidationError(f"{warnings[0]} Confirm again to send them there anyway.")
        return to

    def clean_rate(self) -> float | None:
        typed = self.cleaned_data["rate"]
        try:
            return dead_letters.rate_in(typed) if typed else None
        except ConfigurationError as error:
            raise forms.ValidationError(str(error)) from error

    def clean(self) -> None:
        if self.cleaned_data.get("wait") and self.cleaned_data.get("force"):
            self.add_error("force", "Choose one: wait for room, or pass the hard mark.")

    def options(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in ("to", "rate", "wait", "force")}
