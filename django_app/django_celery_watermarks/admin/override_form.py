"""The form that changes a queue's marks for a time."""

from __future__ import annotations

from typing import Any

from django import forms

from celery_watermarks import ConfigurationError, units, values
from celery_watermarks.records import QueueStatus

_LONGEST_SECONDS = 30 * 24 * 60 * 60
_SIZES = {"GB": 10**9, "MB": 10**6, "GiB": 2**30, "MiB": 2**20, "kB": 10**3}


class _Count(forms.IntegerField):
    """A text box, since a browser would refuse "10,000" in a number's, or drop what was typed."""

    widget = forms.TextInput(attrs={"inputmode": "numeric"})
    default_error_messages = {"invalid": "Give a whole number, such as 10,000."}  # noqa: RUF012

    def to_python(self, value: Any) -> int | None:
        groups = str(value or "").replace(",", " ").split()
        # Only between thousands: "1,5" is not fifteen.
        is_grouped = all(len(group) == 3 for group in groups[1:])
        return super().to_python("".join(groups) if is_grouped else value)

    def prepare_value(self, value: Any) -> Any:
        return f"{value:,}" if isinstance(value, int) else value


class OverrideForm(forms.Form):
    soft = _Count(
        label="Soft mark",
        required=False,
        min_value=1,
        max_value=values.LARGEST,
        help_text="From this many messages, the queue warns.",
    )
    hard = _Count(
        label="Hard mark",
        required=False,
        min_value=0,
        max_value=values.LARGEST,
        help_text="At this many messages, it refuses new work.",
    )
    hard_bytes = forms.CharField(
        label="Hard mark for size",
        required=False,
        help_text="It also refuses when its messages take this much, such as 200MB.",
    )
    lasts = forms.CharField(
        label="For how long", initial="1h", help_text="Such as 30m, 2h or 1d; at most 30 days."
    )

    @staticmethod
    def marks_of(status: QueueStatus) -> dict[str, Any]:
        """As a person would have typed them."""
        size = status.hard_bytes and exact_size(status.hard_bytes)
        return {"soft": status.soft, "hard": status.hard, "hard_bytes": size}

    def clean_hard_bytes(self) -> int | None:
        typed = self.cleaned_data["hard_bytes"]
        try:
            return values.size("hard_bytes", typed) if typed else None
        except ConfigurationError as error:
            raise forms.ValidationError(
                "Give a size such as 200MB or 1.5GB, up to 10TB."
            ) from error

    def clean_lasts(self) -> float:
        seconds = units.seconds_in(self.cleaned_data["lasts"])
        if not seconds or not 1 <= seconds <= _LONGEST_SECONDS:
            raise forms.ValidationError("Give a time such as 30m, 2h or 1d, up to 30 days.")
        return seconds

    def clean(self) -> None:
        soft, hard = self.cleaned_data.get("soft"), self.cleaned_data.get("hard")
        if soft is not None and hard is not None and soft > hard:
            self.add_error(
                "soft", f"This is above the hard mark of {hard:,}. Lower it, or leave it empty."
            )


def exact_size(size: int) -> str:
    """Not rounded, so that sending it back changes nothing."""
    exact = (f"{size // each}{unit}" for unit, each in _SIZES.items() if size % each == 0)
    return next(exact, str(size))
