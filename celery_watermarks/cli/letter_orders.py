"""What `dead replay` and `dead discard` share: count, ask, act, and say what happened."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import click
from celery import Celery

from celery_watermarks import dead_letters
from celery_watermarks.cli import output
from celery_watermarks.dead_letters import Outcome, Selection
from celery_watermarks.dead_letters.summaries import summarise
from celery_watermarks.errors import WatermarksError
from celery_watermarks.records import Letter

_BAR_FROM = 200
_KINDS_SHOWN = 10


@dataclass
class _Counted:
    """The letters that the operator is asked about. Only these are acted on."""

    keys: set[tuple[str, str]] = field(default_factory=set)
    kinds: Counter[str] = field(default_factory=Counter)
    in_chords: int = 0
    newest: float = 0

    @property
    def queues(self) -> list[str]:
        return sorted({queue for queue, _ in self.keys})

    def __str__(self) -> str:
        return f"{len(self.keys):,} dead letter{'s' * (len(self.keys) != 1)}"


@dataclass(frozen=True)
class Order:
    app: Celery
    selection: Selection
    verb: Literal["replay", "discard"]
    to: str | None = None
    force: bool = False
    rate: float | None = None
    wait: bool = False

    def give(self, as_json: bool, dry_run: bool, yes: bool) -> None:
        counted, outcome = self._count(), Outcome()
        if self.selection.ids and not counted.keys:
            raise click.ClickException("No dead letter matches. See `watermarks dead list`.")
        self._describe(counted)
        if counted.keys and not dry_run:
            if not yes:
                click.confirm(f"{self.verb.title()} {counted}?", abort=True, err=True)
            self._carry_out(counted, outcome)

        if as_json:
            totals = {"matched": len(counted.keys), f"{self.verb}ed": outcome.done}
            output.print_json({**totals, "left": outcome.left, "dry_run": dry_run})
        elif dry_run:
            click.echo(f"Would {self.verb} {counted}.")
        else:
            click.echo(f"{self.verb.title()}ed {outcome.done:,} of {counted}.")
            for cause, count in outcome.left.items():
                click.echo(f"{count:>8,}  {output.printable(cause)}")
        if set(outcome.left) - {dead_letters.GONE}:
            click.get_current_context().exit(1)

    def _count(self) -> _Counted:
        counted = _Counted()
        for letter in dead_letters.select(self.app, self.selection):
            summary = summarise(self.app, letter.envelope, letter.task_id)
            counted.keys.add((letter.queue, letter.id))
            counted.kinds[f"{summary.task or 'no task'} ({letter.reason})"] += 1
            counted.in_chords += summary.may_be_in_chord
            counted.newest = letter.buried_at
        return counted

    def _describe(self, counted: _Counted) -> None:
        lines = [f"{n:>8,}  {kind}" for kind, n in counted.kinds.most_common(_KINDS_SHOWN)]
        if self.verb == "replay" and counted.keys:
            if counted.in_chords:
                lines += [
                    f"{counted.in_chords:,} may belong to a chord. {dead_letters.CHORD_WARNING}"
                ]
            lines += dead_letters.warnings_about(self.app, [self.to] if self.to else counted.queues)
        for line in lines:
            click.echo(output.printable(line), err=True)

    def _carry_out(self, counted: _Counted, outcome: Outcome) -> None:
        """An outage or Ctrl-C ends it early, and the outcome still accounts for every letter."""
        total, cause_of_the_rest = len(counted.keys), dead_letters.GONE
        is_slow = total >= _BAR_FROM or bool(self.rate) or self.wait
        try:
            with output.progress_bar(total, shown=is_slow) as advance:
                self._act(counted, outcome, advance)
        except WatermarksError as error:
            cause_of_the_rest = output.failure(error).message
        except KeyboardInterrupt:
            cause_of_the_rest = "interrupted, and a few of them may have gone. Run it again"
        outcome.add(0, outcome.in_doubt, dead_letters.IN_DOUBT)
        outcome.add(0, total - outcome.done - outcome.left.total(), cause_of_the_rest)

    def _act(self, counted: _Counted, outcome: Outcome, advance: Callable[[int], None]) -> None:
        def chosen(queues: Sequence[str]) -> Iterator[Letter]:
            # Only what was confirmed: a task that dies again meanwhile is a new letter.
            again = replace(self.selection, queues=queues, until=counted.newest)
            found = dead_letters.select(self.app, again)
            return (letter for letter in found if (letter.queue, letter.id) in counted.keys)

        if self.verb == "discard":
            letters = chosen(self.selection.queues)
            dead_letters.discard(self.app, letters, progress=advance, outcome=outcome)
            return
        lines = [[queue] for queue in counted.queues] if self.wait else [self.selection.queues]
        dead_letters.replay_gradually(
            *(self.app, map(chosen, lines), outcome),
            to=self.to,
            force=self.force,
            rate=self.rate,
            wait=self.wait,
            progress=advance,
        )
