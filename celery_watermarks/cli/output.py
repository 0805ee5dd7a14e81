"""Tables, progress bars and JSON, and the options that the commands share."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from itertools import islice
from typing import Any, TypeVar

import click
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from celery_watermarks import units
from celery_watermarks.facts import Override, ThrottleStatus
from celery_watermarks.records import Allowance
from celery_watermarks.wording import printable as printable

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
queue_option = click.option(
    "--queue", "-Q", "queues", multiple=True, metavar="NAME", help="Only this queue. Repeatable."
)

_WIDEST_CELL = 60
# Rich fits a table to its console by cutting cells, and an id that is cut cannot be copied.
_CONSOLE_WIDTH = 1_000_000


def app_of(ctx: click.Context) -> Any:
    app = ctx.obj.app
    # Celery sets Django up only in a worker, and the archive and the outbox are in its database.
    for fixup in app._fixups:
        if worker_fixup := getattr(fixup, "worker_fixup", None):
            worker_fixup.django_setup()
    return app


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were typed. The word `none` becomes `None`, which lifts a limit."""
    typed = {key: value for key, value in options.items() if value is not None}
    return {key: None if str(value).lower() == "none" else value for key, value in typed.items()}


def failure(error: Exception) -> click.ClickException:
    """One line, whatever a server has said."""
    return click.ClickException(printable(" ".join(str(error).splitlines())))


@contextmanager
def first_of(found: Iterable[T], limit: int) -> Iterator[list[T]]:
    """Afterwards it says so if there are more."""
    some = list(islice(found, min(limit + 1, sys.maxsize)))
    yield some[:limit]
    if len(some) > limit:
        click.echo(f"These are the first {limit:,}. Raise --limit to see more.", err=True)


def print_json(value: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(_plain(value), indent=indent))


def _plain(value: Any) -> object:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, Allowance):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else value


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], colours: Sequence[str | None] = ()
) -> None:
    """Columns of numbers are set to the right. `colours` has one for each row, or none."""
    listed = list(rows)
    table = Table(box=None, pad_edge=False)
    for at, heading in enumerate(headings):
        is_numeric = any(isinstance(row[at], int | float) for row in listed)
        table.add_column(heading, justify="right" if is_numeric else "left")
    for row, colour in zip(listed, colours or [None] * len(listed), strict=True):
        # As `Text`, or Rich would take square brackets in users' text for its markup.
        table.add_row(*(Text(cell(value)) for value in row), style=colour)
    print_drawn(table)


def print_rows(
    rows: Sequence[Mapping[str, object]],
    colours: Sequence[str | None] = (),
    only_if_used: Sequence[str] = (),
) -> None:
    """Each row has its cells by heading. Some columns are left out if they would be empty."""
    headings = [h for h in rows[0] if h not in only_if_used or any(row[h] for row in rows)]
    print_table(headings, ([row[heading] for heading in headings] for row in rows), colours)


def print_fields(fields: Mapping[str, object]) -> None:
    table = Table.grid(Column(), Column(), padding=(0, 2))
    for name, value in fields.items():
        text = printable(value) if isinstance(value, str) and value else cell(value)
        table.add_row(Text(printable(name)), Text(text))
    print_drawn(table)


def print_drawn(drawn: RenderableType, console: Console | None = None) -> None:
    console = console or Console(width=_CONSOLE_WIDTH)
    with console.capture() as captured:
        console.print(drawn)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress_bar(length: int, *, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """On a terminal's standard error. Gives a function that takes how many more are done."""
    with progress(shown=shown) as bars:
        bar = bars.add_task("", total=length)
        yield lambda more: bars.advance(bar, more)


def progress(*, shown: bool = True) -> Progress:
    """Draws its bars on standard error if that is a terminal, and removes them at the end."""
    return Progress(
        *(BarColumn(), MofNCompleteColumn(separator=" of "), TimeRemainingColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (shown and sys.stderr.isatty()),
    )


def utc(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, timezone.utc)


def time_taken(seconds: float) -> str:
    """For a wait or a run, which may be far under a second."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.{int(seconds < 0.00995)}f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else units.duration(seconds)


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S}Z"


def changes_text(override: Override) -> str:
    limits = ", ".join(f"{key}={value}" for key, value in override.limits.items())
    return f"{limits} on {override.pattern!r}"


def override_text(override: Override) -> str:
    return f"{changes_text(override)} until {moment(utc(override.ends_at))}"


def allowance_text(allowance: Allowance) -> str:
    rate, concurrency, burst = allowance
    parts = []
    if rate is not None:
        unit, length = ("s", 1) if rate >= 1 else ("m", 60) if rate * 60 >= 1 else ("h", 3600)
        parts.append(f"{rate * length:g}/{unit}" + f" in bursts of {burst:,}" * (burst > 1))
    if concurrency is not None:
        parts.append(f"{concurrency:,} at once")
    return ", ".join(parts) or "no limit"


def throttle_text(throttle: ThrottleStatus) -> str:
    text = f"{throttle.name!r}: {allowance_text(throttle.allowance)}"
    ends_at = throttle.override_ends_at
    return f"{text}, overridden until {moment(utc(ends_at))}" if ends_at else text


def cell(value: object) -> str:
    if value is None or value == "":
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.1f}"
    if isinstance(value, datetime):
        return moment(value)
    text = printable(str(value))
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."
