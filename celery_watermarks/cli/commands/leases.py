"""`watermarks leases`"""

from __future__ import annotations

import click
from celery import Celery

from celery_watermarks import units
from celery_watermarks.cli import output
from celery_watermarks.facts import LeaseStatus
from celery_watermarks.operations.leases import leases, release

_HEADINGS = ("ID", "TASK", "TASK ID", "HOLDER", "HELD", "STARTED", "RUNNING", "USUAL", "OVERDUE")


@click.command("leases")
@click.argument("queue", required=False)
@click.option(
    "--release",
    "ids",
    multiple=True,
    metavar="ID",
    help="Give this message back to the queue. Its task may then run twice. Repeatable.",
)
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True)
@output.json_option
@click.pass_context
def command(
    ctx: click.Context, queue: str | None, ids: tuple[str, ...], limit: int, as_json: bool
) -> None:
    """List who holds a queue's messages, oldest first. QUEUE is the default queue unless given."""
    app = output.app_of(ctx)
    queue = app.conf.task_default_queue if queue is None else queue
    if ids:
        ctx.exit(0 if _release(app, queue, ids, as_json) else 1)
    with output.first_of(leases(app, queue), limit) as found:
        if as_json:
            output.print_json(found)
        elif found:
            colours = ["red" if one.is_overdue else None for one in found]
            output.print_table(_HEADINGS, map(_row, found), colours)
        else:
            click.echo("No message is leased.")


def _row(lease: LeaseStatus) -> tuple[object, ...]:
    held, running = (
        None if s is None else units.duration(s) for s in (lease.age, lease.running_for)
    )
    usual = lease.usual_run and output.time_taken(lease.usual_run)
    who = (lease.id, lease.task, lease.task_id, lease.holder)
    return (*who, held, lease.started, running, usual, lease.is_overdue)


def _release(app: Celery, queue: str, ids: tuple[str, ...], as_json: bool) -> bool:
    outcomes = {id: release(app, queue, id) for id in dict.fromkeys(ids)}
    if as_json:
        output.print_json([{"id": id, "released": done} for id, done in outcomes.items()])
    else:
        for id, done in outcomes.items():
            click.echo(
                f"Released {id!r}. If its task has started, that goes on in its worker."
                if done
                else f"{id!r} is not leased in {queue!r}. Give an id from the first column."
            )
    return all(outcomes.values())
