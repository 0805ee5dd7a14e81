"""Fits a view of `top` to a terminal, under a summary and over the remarks on what is wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from celery_watermarks.cli import output, remarks
from celery_watermarks.cli.top_views import View, trouble_first
from celery_watermarks.operations.overview import Overview

_GAP = 2
_NARROWEST_NAME, _USUAL_NAME = 8, 20
# The summary, the headings, the count of hidden rows, and two blank lines.
_OTHER_LINES = 5


def screen(view: View, overview: Overview, width: int, height: int) -> RenderableType:
    queues = trouble_first(overview.queues)
    troubles = [f"{q.name}: {remark}" for q in queues for remark in remarks.troubles(q)]
    troubles += [f"Task {task!r} is paused." for task in overview.paused_tasks]
    troubles += [f"{q.name}: {why}" for q in queues if q.state != "ok" for why in remarks.causes(q)]
    room = max(height - _OTHER_LINES, 1)
    shown = view.rows[: room - min(len(troubles), room // 3)]
    lines: list[RenderableType] = [line(_summary(overview, width), "bold"), Text()]
    lines.append(_table(view._replace(rows=shown), width) if shown else line("Nothing to show."))
    if len(view.rows) > len(shown):
        lines.append(line(f"and {len(view.rows) - len(shown):,} more", "dim"))
    if troubles:
        lines += [Text(), *map(line, troubles[: room - len(shown)])]
    return Group(*lines)


def message(text: str) -> RenderableType:
    return Text(output.printable(text), "red")


def line(text: str, style: str = "") -> Text:
    """As `Text`, or Rich would take square brackets in users' text for its markup."""
    return Text(output.printable(text), style, no_wrap=True, overflow="ellipsis")


def _summary(overview: Overview, width: int) -> str:
    queues = overview.queues
    counts = Counter(queue.state for queue in queues)
    states = [f"{counts[state]:,} {state}" for state in ("saturated", "soft") if counts[state]]
    if failing := sum(queue.failing for queue in queues):
        states.append(f"{failing:,} failing")
    rates = {
        "refused": sum(queue.refusal_rate for queue in queues),
        "in": sum(queue.ingress_rate for queue in queues),
        "out": sum(queue.drain_rate for queue in queues),
    }
    parts = [
        f"{datetime.now(timezone.utc):%H:%M:%S}Z",
        f"{len(queues):,} queue{'s' * (len(queues) != 1)}: {', '.join(states) or 'all ok'}",
        *(f"{name} {rate:,.{int(rate < 10)}f}/s" for name, rate in rates.items()),
        f"depth {sum(queue.depth for queue in queues):,}",
    ]
    # Half a number would mislead.
    while len(parts) > 2 and len("  ".join(parts)) > width:
        parts.pop()
    return "  ".join(parts)


def _table(view: View, width: int) -> Table:
    texts = [[output.cell(value) for value in row.cells] for row in view.rows]
    widths = _fitted(view, texts, width)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for at, wide in widths.items():
        column = view.columns[at]
        table.add_column(column.heading, justify="left" if column.is_text else "right", width=wide)
    for row, cells in zip(view.rows, texts, strict=True):
        table.add_row(*(line(cells[at]) for at in widths), style=row.colour)
    return table


def _fitted(view: View, texts: Sequence[Sequence[str]], width: int) -> dict[int, int]:
    """The width of each column that stays. A long name is cut first, and a number never."""
    needed = {
        at: max(map(cell_len, [column.heading, *(cells[at] for cells in texts)]))
        for at, column in enumerate(view.columns)
    }
    names = [at for at, column in enumerate(view.columns) if column.is_text and not column.rank]
    widths = needed | {at: min(needed[at], _USUAL_NAME) for at in names}

    def spare() -> int:
        # Rich 13 counts the padding at the table's edges, though it is told to leave that out.
        return width - sum(widths.values()) - _GAP * len(widths)

    for at in sorted(needed, key=lambda at: -view.columns[at].rank):
        if spare() < 0 and view.columns[at].rank:
            del widths[at]
    for at in names:
        widths[at] = min(max(widths[at] + spare(), _NARROWEST_NAME), needed[at])
    return widths
