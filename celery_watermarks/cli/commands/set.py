"""`watermarks set`"""

from __future__ import annotations

from typing import Any

import click
from celery import Celery

from celery_watermarks.cli import output
from celery_watermarks.cli.times import Duration
from celery_watermarks.limits import OVERFLOW_POLICIES, matching
from celery_watermarks.operations import control
from celery_watermarks.operations.queues import queue_names

_DEFAULT_SECONDS = 3600

_CLEARED = {
    "override": "Removed the override of {}.",
    "pattern": "{} had no override. Removed its stored limits, which this app does not set.",
}


class _Weights(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "weights"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).lower() == "none":
            return value
        # A tenant's name may have an equals sign too.
        pairs = [pair.rpartition("=") for pair in str(value).split(",")]
        if not all(tenant.strip() for tenant, _, _ in pairs):
            self.fail(f"{value!r} is no list of weights. Give one such as acme=3,trial=0.5.")
        return {tenant.strip(): weight for tenant, _, weight in pairs}


class _Wait(Duration):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if str(value).lower() == "none" else super().convert(value, param, ctx)


@click.command("set")
@click.argument("pattern", required=False)
@click.option("--soft", metavar="N|none")
@click.option("--hard", metavar="N|none")
@click.option("--hard-bytes", metavar="SIZE|none")
@click.option("--ceiling", metavar="N")
@click.option("--ceiling-bytes", metavar="SIZE")
@click.option("--overflow", type=click.Choice(OVERFLOW_POLICIES))
@click.option("--enforce/--no-enforce", default=None)
@click.option("--count-scheduled/--no-count-scheduled", default=None)
@click.option("--max-dead", metavar="N")
@click.option("--max-dead-bytes", metavar="SIZE")
@click.option("--soft-wait", type=_Wait(), metavar="DURATION|none")
@click.option("--hard-wait", type=_Wait(), metavar="DURATION|none")
@click.option("--tenant-hard", metavar="N|none")
@click.option("--tenant-weights", type=_Weights(), metavar="TENANT=WEIGHT,...|none")
@click.option("--for", "seconds", type=Duration(), help="When it ends.  [default: 1h]")
@click.option("--clear", is_flag=True, help="Remove the override, or else the stored pattern.")
@output.json_option
@click.pass_context
def command(
    ctx: click.Context,
    /,
    pattern: str | None,
    seconds: float | None,
    clear: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Override the limits of queues for a time.

    PATTERN is a queue's name or a glob. Without arguments, list the overrides.
    """
    limits = output.given(options)
    if clear and (limits or seconds is not None):
        raise click.UsageError("--clear takes no limits and no --for.")
    if pattern is None and (clear or limits or seconds is not None):
        raise click.UsageError("Name a queue, or a glob such as '*'.")
    app = output.app_of(ctx)
    if pattern is None:
        _list(app, as_json)
    elif clear:
        _clear(app, pattern, as_json)
    else:
        _override(app, pattern, limits, _DEFAULT_SECONDS if seconds is None else seconds, as_json)


def _list(app: Celery, as_json: bool) -> None:
    overrides = control.overrides(app)
    if as_json:
        output.print_json(overrides)
        return
    for override in overrides:
        click.echo(output.override_text(override))
    if not overrides:
        click.echo("No override is in force.")


def _clear(app: Celery, pattern: str, as_json: bool) -> None:
    cleared = control.clear_override(app, pattern)
    if as_json:
        output.print_json({"pattern": pattern, "cleared": cleared})
    elif cleared:
        click.echo(_CLEARED[cleared].format(repr(pattern)))
    elif control.sets_limits(app, pattern):
        click.echo(f"{pattern!r} has no override. Its limits are in this app's settings.")
    else:
        click.echo(f"{pattern!r} has no override and no stored limits.")


def _override(
    app: Celery, pattern: str, limits: dict[str, Any], seconds: float, as_json: bool
) -> None:
    earlier = next((one for one in control.overrides(app) if one.pattern == pattern), None)
    override = control.override(app, pattern, limits, seconds)
    queues = [queue for queue in queue_names(app) if matching(queue, [pattern])]
    if as_json:
        output.print_json({**vars(override), "queues": queues, "replaced": earlier})
        return
    click.echo(f"Set {output.override_text(override)}.")
    if earlier:
        click.echo(f"It replaces {output.override_text(earlier)}.")
    if not queues:
        click.echo("No queue matches it yet.", err=True)
