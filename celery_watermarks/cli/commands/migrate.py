"""`watermarks migrate`"""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from celery_watermarks.cli import output
from celery_watermarks.errors import SendUnconfirmed, StoreUnavailable
from celery_watermarks.migration.connecting import open_stock
from celery_watermarks.migration.inward import Inward
from celery_watermarks.migration.outward import Outward
from celery_watermarks.migration.report import Report
from celery_watermarks.transport import naming

_POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 1.0


@click.command("migrate")
@click.option("--from", "source", metavar="URL", help="Move this stock broker's messages in.")
@click.option("--to", "target", metavar="URL", help="Move messages back to this stock broker.")
@output.queue_option
@click.option(
    "--include-unacked",
    is_flag=True,
    help="Also move what stock workers had taken, ETA tasks included. They must have stopped.",
)
@click.option("--force", is_flag=True, help="Do so even if stock workers seem to be connected.")
@click.option("--follow", is_flag=True, help="Keep moving new messages until Ctrl-C or SIGTERM.")
@click.option("--dry-run", is_flag=True, help="Count what would move, and change nothing.")
@output.json_option
@click.pass_context
def command(
    ctx: click.Context,
    source: str | None,
    target: str | None,
    queues: tuple[str, ...],
    include_unacked: bool,
    force: bool,
    follow: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Move messages from or to a stock Redis broker. It is safe to kill, and to run again."""
    if (source is None) == (target is None):
        raise click.UsageError("Give either --from URL or --to URL.")
    if follow and dry_run:
        raise click.UsageError("--dry-run counts once, so it cannot go with --follow.")
    if include_unacked and source is None:
        raise click.UsageError("--include-unacked goes with --from.")
    if force and not include_unacked:
        raise click.UsageError("--force goes with --include-unacked.")
    for queue in queues:
        naming.check_queue_name(queue)
        naming.check_is_no_mailbox(queue)

    app, progress = output.app_of(ctx), _Progress()
    stock = open_stock(app, source or target or "")
    report = Report() if dry_run else Report(progress.show)
    mover = (
        Inward(app, stock, report, queues, include_unacked=include_unacked, force=force)
        if source
        else Outward(app, stock, report, queues)
    )
    try:
        if follow:
            _follow(mover)
        elif dry_run:
            mover.check()
            mover.foresee()
        else:
            mover.check()
            mover.move()
            if isinstance(mover, Outward):
                mover.outwait_leases()
    finally:
        progress.end()
    mover.conclude(dry_run=dry_run)
    _print(report, dry_run=dry_run, as_json=as_json)


def _follow(mover: Inward | Outward) -> None:
    with _stop_requests() as requests:
        # An outage at the start is more likely a wrong URL, and ends the command.
        mover.move()
        click.echo("Following. Stop with Ctrl-C or SIGTERM.", err=True)
        is_down = False
        while not requests:
            time.sleep(_OUTAGE_SECONDS if is_down else _POLL_SECONDS)
            try:
                mover.move()
                is_down = False
            except (SendUnconfirmed, StoreUnavailable) as error:
                if not is_down:
                    click.echo(f"{error} Trying again.", err=True)
                is_down = True


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """The first lets the pass end, so that the way back doubles nothing. The second does not."""
    requests: list[int] = []

    def request(number: int, _: object) -> None:
        if requests:
            raise KeyboardInterrupt
        requests.append(number)

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Progress:
    """A bar on a terminal, and in a log a line every few seconds."""

    def __init__(self) -> None:
        self._bars = output.progress()
        self._bar = self._bars.add_task("")
        self._next = 0.0

    def show(self, report: Report) -> None:
        if sys.stderr.isatty():
            self._bars.start()
            self._bars.update(self._bar, completed=report.done, total=report.expected)
        elif time.monotonic() >= self._next:
            click.echo(f"Moved {report.done:,} of {report.expected:,}.", err=True)
            self._next = time.monotonic() + 5

    def end(self) -> None:
        if sys.stderr.isatty():
            self._bars.stop()


def _print(report: Report, *, dry_run: bool, as_json: bool) -> None:
    queues = [report.queues[name] for name in sorted(report.queues)]
    if as_json:
        totals = {n: sum(getattr(q, n) for q in queues) for n in ("moved", "buried", "left")}
        output.print_json({"dry_run": dry_run, **totals, "queues": queues, "notes": report.notes})
        return
    if queues:
        output.print_table(
            ("QUEUE", "WOULD MOVE" if dry_run else "MOVED", "BURIED", "LEFT"),
            ((q.name, q.moved, None if dry_run else q.buried, q.left) for q in queues),
        )
    else:
        click.echo("There is nothing to move.")
    for note in report.notes:
        click.echo(note)
    if any(queue.buried for queue in queues):
        click.echo("See what was buried with `celery watermarks dead list`.")
