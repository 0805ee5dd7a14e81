"""`watermarks doctor`"""

from __future__ import annotations

import click

from celery_watermarks.cli import output
from celery_watermarks.operations.doctor import CHECKS, examine

_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "error": "red"}


@click.command("doctor")
@click.option("--strict", is_flag=True, help="Fail for a warning too.")
@output.json_option
@click.pass_context
def command(ctx: click.Context, strict: bool, as_json: bool) -> None:
    """Find what could lose accepted work, and say how to mend it. Exits with 1 for an error."""
    findings = examine(output.app_of(ctx))
    failing = ("error", "warning") if strict else ("error",)
    is_ok = not any(finding.level in failing for finding in findings)
    if as_json:
        output.print_json({"ok": is_ok, "findings": findings})
    else:
        for check, if_passed in CHECKS.items():
            of_check = [finding for finding in findings if finding.check == check]
            if not of_check:
                _say("ok", check, if_passed)
            for finding in of_check:
                _say(finding.level, check, finding.problem, f"Remedy: {finding.remedy}")
    ctx.exit(0 if is_ok else 1)


def _say(level: str, check: str, first: str, *more: str) -> None:
    label = click.style(f"{level:<9}", fg=_COLOURS[level])
    click.echo(f"{label}{check:<13}{output.printable(first)}")
    for line in more:
        click.echo(" " * 22 + output.printable(line))
