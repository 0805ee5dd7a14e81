"""`watermarks dead`"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from itertools import islice
from typing import Any, TypeVar

import click
from celery import Celery

from celery_watermarks import dead_letters
from celery_watermarks.cli import output, times
from celery_watermarks.cli.letter_orders import Order
from celery_watermarks.records import REASONS

T = TypeVar("T")

command = click.Group("dead", help="List, show, replay and discard dead letters.")


def _selecting(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that pick letters, and passes on the app and a `Selection`."""

    @click.argument("ids", nargs=-1, metavar="[LETTER_OR_TASK_ID]...")
    @click.option("--task", "tasks", multiple=True, metavar="NAME", help="Only this task's.")
    @output.queue_option
    @click.option("--reason", "reasons", multiple=True, type=click.Choice(REASONS))
    @click.option(
        "--exception", "exceptions", multiple=True, metavar="CLASS", help="Only this error's."
    )
    @click.option("--since", type=times.Moment(), help="Buried since: 2h, or an ISO time.")
    @click.option("--until", type=times.Moment(), help="Buried until: 30m, or an ISO time.")
    @click.option("--tenant", "tenants", multiple=True, metavar="NAME", help="Only this tenant's.")
    @click.option(
        "--text", default="", metavar="WORDS", help="Only those with all these words, in any case."
    )
    @click.option("--all", "everything", is_flag=True, help="Every letter.")
    @output.json_option
    @click.pass_context
    @wraps(function)
    def with_selection(ctx: click.Context, /, everything: bool, **options: Any) -> None:
        names = [field.name for field in dataclasses.fields(dead_letters.Selection)]
        given = {name: options.pop(name) for name in names}
        given["text"] = given["text"].strip()
        if not everything and not any(given.values()) and ctx.info_name != "list":
            raise click.UsageError("Name the letters: by id, with a filter, or with --all.")
        function(output.app_of(ctx), dead_letters.Selection(**given), **options)

    return with_selection


def _paged(function: Callable[..., None]) -> Callable[..., None]:
    limit = click.option(
        "--limit", type=click.IntRange(min=1), help="A page's length. [100; with --json, no limit]"
    )
    return limit(click.option("--page", type=click.IntRange(min=1), default=1)(function))


def _confirmed(function: Callable[..., None]) -> Callable[..., None]:
    dry_run = click.option("--dry-run", is_flag=True, help="Count them, and change nothing.")
    return dry_run(click.option("--yes", "-y", is_flag=True, help="Do not ask.")(function))


def _page_of(found: Iterable[T], limit: int | None, page: int, as_json: bool) -> list[T]:
    size = limit or (sys.maxsize - 1 if as_json and page == 1 else 100)
    some = list(islice(found, (page - 1) * size, page * size + 1))
    if len(some) > size:
        click.echo(f"There are more: see --page {page + 1}.", err=True)
    return some[:size]


def _views(
    app: Celery, selection: dead_letters.Selection, **paging: Any
) -> list[dead_letters.LetterView]:
    letters = _page_of(dead_letters.select(app, selection), **paging)
    return [dead_letters.view(app, letter) for letter in letters]


@command.command("list")
@_selecting
@click.option("--by-cause", is_flag=True, help="A line for each task, reason and exception.")
@_paged
def list_letters(
    app: Celery, selection: dead_letters.Selection, by_cause: bool, **paging: Any
) -> None:
    """List dead letters, oldest first."""
    if by_cause:
        causes = dead_letters.by_cause(app, dead_letters.select(app, selection))
        _print(_page_of(causes, **paging), _print_causes, paging["as_json"])
    else:
        _print(_views(app, selection, **paging), _print_letters, paging["as_json"])


def _print(found: list[T], print_table: Callable[[list[T]], None], as_json: bool) -> None:
    if as_json:
        output.print_json(found)
    elif found:
        print_table(found)
    else:
        click.echo("No dead letters.")


def _print_letters(views: list[dead_letters.LetterView]) -> None:
    columns: dict[str, list[Any]] = {
        "ID": [view.id for view in views],
        "BURIED": [view.buried_at for view in views],
        "QUEUE": [view.queue for view in views],
        "TENANT": [view.tenant for view in views],
        "TASK": [view.task for view in views],
        "REASON": [view.reason for view in views],
        "CAUSE": [_cause(view.exception, view.detail) for view in views],
    }
    if not any(columns["TENANT"]):
        del columns["TENANT"]
    output.print_table(list(columns), zip(*columns.values(), strict=True))


def _print_causes(causes: list[dead_letters.Cause]) -> None:
    output.print_table(
        ("LETTERS", "TASK", "QUEUE", "REASON", "FIRST", "LAST", "LATEST CAUSE"),
        (
            (
                *(one.letters, one.task, ", ".join(one.queues), one.reason),
                *(one.first_at, one.last_at, _cause(one.exception, one.last_detail)),
            )
            for one in causes
        ),
    )


@command.command("show")
@_selecting
@_paged
def show(app: Celery, selection: dead_letters.Selection, as_json: bool, **paging: Any) -> None:
    """Show all that is known of dead letters."""
    if not (views := _views(app, selection, as_json=as_json, **paging)):
        raise click.ClickException("No dead letter matches. See `watermarks dead list`.")
    if as_json:
        output.print_json(views[0] if len(selection.ids) == len(views) == 1 else views)
        return
    for view in views:
        fields = dict(vars(view))
        traceback, headers, history = (fields.pop(n) for n in ("traceback", "headers", "history"))
        fields.update({f"header {name}": value for name, value in headers.items()})
        for number, death in enumerate(history, 1):
            cause = _cause(death["exception"], death["detail"])
            fields[f"death {number}"] = f"{death['buried_at']} {death['reason']} {cause}"
        output.print_fields(fields)
        click.echo("".join(f"\n  | {output.printable(line)}" for line in traceback.splitlines()))


@command.command("replay")
@_selecting
@click.option("--to", metavar="QUEUE", help="Send them to this queue instead of their own.")
@click.option("--force", is_flag=True, help="Pass the hard mark.")
@click.option("--rate", metavar="N/s", help="Send no faster than this: 10/s, 100/m or 500/h.")
@click.option("--wait", is_flag=True, help="Wait for room, rather than stop at the hard mark.")
@_confirmed
def replay(
    app: Celery,
    selection: dead_letters.Selection,
    to: str | None,
    force: bool,
    rate: str | None,
    wait: bool,
    **options: Any,
) -> None:
    """Send dead letters again."""
    if force and wait:
        raise click.UsageError("--force passes the hard mark, so there is nothing to --wait for.")
    dead_letters.check_target(to)
    a_second = None if rate is None else dead_letters.rate_in(rate)
    Order(app, selection, "replay", to, force, a_second, wait).give(**options)


@command.command("discard")
@_selecting
@_confirmed
def discard(app: Celery, selection: dead_letters.Selection, **options: Any) -> None:
    """Delete dead letters for good."""
    Order(app, selection, "discard").give(**options)


def _cause(exception: str, detail: str) -> str:
    return ": ".join(filter(None, (exception, detail)))
