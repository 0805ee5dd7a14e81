"""`Throttle`, a limit that a task declares on its starts."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field

from celery_watermarks import units, values
from celery_watermarks.errors import ConfigurationError
from celery_watermarks.producer import keys
from celery_watermarks.records import Allowance
from celery_watermarks.transport.flow_headers import LEAST_RATE, MOST_RATE


@dataclass(frozen=True)
class Throttle:
    """A limit for all workers together. The tasks of one queue that use a name share it."""

    name: str
    _: KW_ONLY
    rate: str | float | None = None
    """How often tasks may start, as in Celery's `rate_limit`: `"10/s"`, `"100/m"` or `"5/h"`."""
    concurrency: int | None = None
    """How many may run at once."""
    by: keys.By | None = None
    """Gives each value of these arguments an allowance of its own."""
    burst: int = 1
    """How many may start together after a lull."""
    allowance: Allowance = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not (name := values.text("A throttle's name", self.name).strip()):
            values.refuse("A throttle's name", self.name, "a name, such as 'crm'")
        where = f"of throttle {keys.checked('The name of a throttle', name)!r}"
        concurrency = self.concurrency
        allowance = Allowance(
            None if self.rate is None else starts_a_second(f"rate {where}", self.rate),
            None if concurrency is None else values.count(f"concurrency {where}", concurrency, 1),
            values.count(f"burst {where}", self.burst, 1),
        )
        if allowance.rate is None and allowance.concurrency is None:
            raise ConfigurationError(
                f"Throttle {name!r} limits nothing. Give it a rate, such as rate='10/s', or a "
                "concurrency."
            )
        if allowance.rate is None and allowance.burst > 1:
            raise ConfigurationError(f"burst {where} has no effect. Add a rate, or remove it.")
        if self.by is not None:
            keys.check_by(f"by {where}", self.by)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "allowance", allowance)


def starts_a_second(what: str, rate: object) -> float:
    """Reads Celery's rates, and also `"100 / minute"`, `"1,000/day"` and `"5/10s"`."""
    amount, slash, period = str(rate).partition("/")
    period = period.strip() if slash else "s"
    seconds = units.seconds_in(period if period[:1].isdigit() else f"1{period}")
    starts = 0.0
    with suppress(ValueError):
        count = values.count(what, amount) if "," in amount else float(amount)
        starts = count / seconds if seconds else 0
    if not LEAST_RATE <= starts <= MOST_RATE:
        values.refuse(what, rate, "a rate above zero, such as '10/s', '100/m' or '5/h'")
    return starts
