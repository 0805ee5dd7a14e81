"""`watermarks throttles`"""

from __future__ import annotations

from typing import Any

import click

from celery_watermarks.cli import output
from celery_watermarks.cli.times import Duration
from celery_watermarks.operations import control
from celery_watermarks.operations.queues import check_exists

_DEFAULT_SECONDS = 3600


@click.command("throttles")
@click.argument("name", required=False)
@click.option("--queue", "-Q", metavar="NAME", help="Only on this queue.")
@click.option("--rate", metavar="RATE|none", help="Such as 10/s or 100/m.")
@click.option("--concurrency", metavar="N|none", help="0 stops its tasks.")
@click.option("--burst", metavar="N")
@click.option("--for", "seconds", type=Duration(), help="When it ends.  [default: 1h]")
@click.option("--clear", is_flag=True, help="Remove the override.")
@output.json_option
@click.pass_context
def command(
    ctx: click.Context,
    /,
    name: str | None,
    queue: str | None,
    seconds: float | None,
    clear: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """List the throttles, or override the numbers of the one called NAME for a time."""
    numbers = output.given(options)
    overrides = bool(numbers) or seconds is not None
    if clear and overrides:
        raise click.UsageError("--clear takes no numbers and no --for.")
    if name is None and (clear or overrides):
        raise click.UsageError("Name a throttle. Without options, this command lists them.")
    app = output.app_of(ctx)
    if queue is not None:
        check_exists(app, queue)
    if name is not None and clear:
        control.clear_throttle_override(app, name, queue)
    elif name is not None and overrides:
        control.override_throttle(app, name, numbers, seconds or _DEFAULT_SECONDS, queue)
    found = [one for one in control.throttles(app, queue) if not name or one.name == name.strip()]
    if as_json:
        output.print_json(found)
    elif found:
        output.print_table(
            ("THROTTLE", "QUEUE", "IN FORCE", "DECLARED", "OVERRIDDEN UNTIL"),
            (
                (
                    *(one.name, one.queue),
                    *map(output.allowance_text, (one.allowance, one.declared)),
                    one.override_ends_at and output.utc(one.override_ends_at),
                )
                for one in found
            ),
        )
    else:
        nothing = "No queue has a throttle" + f" {name!r}" * bool(name)
        click.echo(f"{nothing}. One appears when a worker that has its task starts.")
