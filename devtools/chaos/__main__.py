"""Runs a shop through every fault at once. Exits with 1 if watermarks:// fails a check."""

import argparse
import math
import re
import shutil
import sys
import tempfile
from pathlib import Path

import celery_watermarks
from devtools.chaos.run import Outcome, Plan, run
from devtools.environment import forget_inherited_settings
from devtools.processes import unwind_on_termination

SCHEMES = ("watermarks", "redis")
# For each option that breaks the package: a script, what is found in it, and what is put there.
_BREAKS = {
    "break_sweep": ("sweep.lua", r"redeliver\(q, id, delivery\)", ""),
    "break_slots": ("flow/entries.lua", r"'running', sign", "'running', 1"),
}


def put_broken_copy(directory: Path, file: str, pattern: str, replacement: str) -> None:
    package = Path(celery_watermarks.__file__).parent
    if not (copy := directory / package.name).exists():
        shutil.copytree(package, copy)
    script = copy / "store/lua/include" / file
    source, found = re.subn(pattern, replacement, script.read_text())
    if found != 1:
        sys.exit(f"{file} has changed, and no longer has one {pattern} to break.")
    script.write_text(source)


def figures_of(outcome: Outcome) -> dict[str, int]:
    tally = outcome.tally
    return {
        "accepted": tally.accepted,
        "completed": tally.completed,
        "buried": tally.buried,
        "duplicated": tally.duplicated,
        "lost": len(tally.lost),
        "with a tenant": tally.with_tenant,
        "wrong tenant": len(tally.wrong_tenant),
        "ordered": tally.ordered,
        "out of order": len(tally.out_of_order),
        "throttled leases": outcome.throttled_leases,
        "over the limit": len(outcome.over_the_limit),
        "left over": len(outcome.left_over),
        "faults": outcome.faults,
        "crashes": outcome.crashes,
        "seconds": round(outcome.seconds),
    }


def print_table(outcomes: dict[str, Outcome]) -> None:
    columns = [figures_of(outcome) for outcome in outcomes.values()]
    print(f"{'':<16}", *(f"{scheme + '://':>14}" for scheme in outcomes))
    for name in columns[0]:
        print(f"{name:<16}", *(f"{figures[name]:>14,}" for figures in columns))


def main() -> int:
    parser = argparse.ArgumentParser(prog="tox -e chaos --", description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000, help="run at least this many")
    parser.add_argument("--minutes", type=float, default=math.inf, help="or for this long")
    parser.add_argument("--seed", type=int, default=1, help="chooses the workflows and the faults")
    parser.add_argument("--pause", type=float, default=3, help="mean seconds between two faults")
    parser.add_argument("--only", choices=SCHEMES, help="run on this broker alone")
    parser.add_argument("--break-sweep", action="store_true", help="forget lapsed messages")
    parser.add_argument("--break-slots", action="store_true", help="never free a throttle's slot")
    parser.add_argument("--without-flow", action="store_true", help="leave flow control off")
    parser.add_argument("--keep-logs", action="store_true", help="even if no check fails")
    options = parser.parse_args()
    forget_inherited_settings()
    unwind_on_termination()

    plan = Plan(
        options.tasks, options.minutes, options.seed, options.pause, not options.without_flow
    )
    outcomes, logs = {}, Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Logs are in {logs}.", file=sys.stderr)
    for scheme in [options.only] if options.only else SCHEMES:
        directory = logs / scheme
        directory.mkdir()
        for option, change in _BREAKS.items():
            if getattr(options, option):
                put_broken_copy(directory, *change)
        outcomes[scheme] = run(scheme, directory, plan)
    print_table(outcomes)

    ours = outcomes.get("watermarks")
    failures = ours.failures if ours else {}
    for failure, names in failures.items():
        print(f"{failure}:", *names[:20], file=sys.stderr)
    if not (failures or (ours and ours.crashes) or options.keep_logs):
        shutil.rmtree(logs)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
