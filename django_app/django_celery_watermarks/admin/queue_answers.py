"""What an engineer on call asks first of a queue, each answered in a few words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from celery_watermarks import units
from celery_watermarks.facts import History, QueueStatus, State
from django_celery_watermarks.admin import figures
from django_celery_watermarks.admin.queue_charts import Period
from django_celery_watermarks.admin.queue_rows import QueueRow

# While no message has waited longer, a forecast for a calm queue is only noise.
_PROMPT_SECONDS = 2


class Answer(NamedTuple):
    headline: str
    details: Sequence[str] = ()
    state: State | None = None
    """Gives it a colour."""


def answers(row: QueueRow, history: History, period: Period) -> dict[str, Answer]:
    """By their questions."""
    status = row.status
    is_calm = status.state == "ok"
    return {
        "How full is it?": _fullness(status),
        "Since when?": _since(status, history, period),
        "Whose work is in it?" if is_calm else "Who filled it?": _fillers(status),
        "Is it keeping up?" if is_calm else "Is it getting better?": _outlook(row),
    }


def _fullness(status: QueueStatus) -> Answer:
    if status.dead_state == "saturated":
        details = [f"They take {units.size(status.dead_bytes)}.", "Replay or discard them."]
        return Answer("Too many dead letters", details, "saturated")
    nearest, *others = [words for _, words in sorted(_marks_used(status), reverse=True)]
    details = [f"{words}." for words in others]
    if total := status.refusals.total:
        verb = "refused" if status.enforce else "would have refused"
        details.append(f"It {verb} {figures.counted(total, 'send')} in the last 5 min.")
    return Answer(nearest, details, status.state)


def _marks_used(status: QueueStatus) -> Iterator[tuple[float, str]]:
    """How near each of depth, size and wait is to its mark, where 1 is at a hard mark."""

    def against(
        now: float, soft: float | None, hard: float | None, write: Callable[[float], str]
    ) -> tuple[float, str]:
        if hard is not None:
            return (now / hard if hard else 1), f"; the hard mark is {write(hard)}"
        return (now / soft / 2, f"; the soft mark is {write(soft)}") if soft else (0, "")

    used, mark = against(status.depth, status.soft, status.hard, "{:,}".format)
    messages = figures.counted(status.depth, "message")
    if status.hard is not None:
        messages, mark = f"{status.depth:,} of {figures.counted(status.hard, 'message')}", ""
    # With nothing to choose between them, the depth comes first.
    yield used + 0.01, messages + mark
    if status.hard_bytes:
        sizes = f"{units.size(status.bytes)} of {units.size(status.hard_bytes)}"
        yield status.bytes / status.hard_bytes, sizes
    if wait := status.expected_wait:
        used, mark = against(wait, status.soft_wait, status.hard_wait, figures.seconds)
        yield used, f"A wait of {figures.seconds(wait)}{mark}"


def _since(status: QueueStatus, history: History, period: Period) -> Answer:
    oldest = f"The oldest ready message has waited {figures.seconds(status.oldest_age)}."
    details = [oldest] * bool(status.ready)
    if began := status.episode_since:
        headline = f"For {units.duration(max(history.now - began, 0))}"
        # The chart joins episodes that are less than a minute apart.
        if history.episodes and (last := history.episodes[-1]).start < began - 1 and not last.end:
            details.insert(0, f"Others came just before, from {figures.moment(last.start)}.")
        return Answer(headline, [f"The episode began at {figures.moment(began)}.", *details])
    if ended := [(span.start, span.end) for span in history.episodes if span.end]:
        start, end = ended[-1]
        before = (
            f"The last one ended {units.duration(max(history.now - end, 0))} ago, "
            f"after {units.duration(end - start)}."
        )
    else:
        before = f"There was none in the past {period.name}."
    return Answer("No episode is open", [before, *details])


def _fillers(status: QueueStatus) -> Answer:
    lines = []
    if status.depth and status.tasks:
        task = status.tasks[0]
        lines.append(
            f"Task {_without_module(task.name)}: {figures.share(task.depth, status.depth)}"
        )
    if status.depth and (tenant := next((one for one in status.tenants if one.name), None)):
        # It is the headline only if it has much of the depth.
        place = 0 if 3 * tenant.depth >= status.depth else 1
        lines.insert(place, f"Tenant {tenant.name}: {figures.share(tenant.depth, status.depth)}")
    headline, *details = lines or ["Not known" if status.depth else "It is empty"]
    if status.producers and (sent := status.producers[0].rate) >= 0.005:
        details.append(
            f"Busiest producer: {status.producers[0].node}, {figures.rate(sent)} a second"
        )
    if refusals := status.refusals.tenants or status.refusals.tasks:
        name, part = refusals[0].name, figures.share(refusals[0].count, status.refusals.total)
        whose = f"tenant {name}" if status.refusals.tenants else f"task {_without_module(name)}"
        details.append(f"Most refused: {whose}, {part}")
    return Answer(headline, [f"{line}." for line in details])


def _without_module(task: str) -> str:
    return task.rpartition(".")[2] or task or "(no task)"


def _outlook(row: QueueRow) -> Answer:
    status = row.status
    asked = status.ingress_rate + status.refusal_rate
    sent, ended = figures.rate(asked), figures.rate(status.drain_rate)
    details = [f"{sent} are sent a second, and {ended} finish."]
    if status.refusal_rate >= 0.005:
        details.append(f"{figures.share(status.refusal_rate, asked)} of the sends are refused.")
    if status.blocked:
        details.append(f"Blocked: {figures.counted(status.blocked, 'message')}.")
    headline, state = _trend(row, asked)
    return Answer(headline, details, state)


def _trend(row: QueueRow, asked: float) -> tuple[str, State]:
    """`asked` is the sends a second, with the refused ones."""
    status = row.status
    is_growing = asked > 1.05 * status.drain_rate
    is_prompt = status.state == "ok" and not status.blocked and status.oldest_age < _PROMPT_SECONDS
    cases: list[tuple[object, str, State]] = [
        (status.paused, "No: it is paused", "soft"),
        (row.is_unattended, "No: nothing consumes it", "saturated"),
        (status.failing, "No: its tasks are failing", "saturated"),
        (status.dead_state == "saturated", "No: the dead letters stay", "saturated"),
        (status.state == "ok" and not status.ready + status.blocked, "Yes: nothing waits", "ok"),
        (is_prompt, "Yes: tasks start promptly", "ok"),
        (row.holds_paused_task and not status.ready, "No: a task is paused", "soft"),
        (status.empty_in is not None, f"Yes: empty in {figures.seconds(status.empty_in)}", "ok"),
        (status.blocked > status.ready, "No: its work is blocked", "soft"),
        (is_growing and status.refusals.total, "No: sends outrun the workers", "saturated"),
        (status.full_in, f"No: full in {figures.seconds(status.full_in)}", "soft"),
        (is_growing, "No: it is growing", "soft"),
    ]
    return next((case[1:] for case in cases if case[0]), ("No: it is not shrinking", "soft"))
