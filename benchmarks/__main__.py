"""Measure this broker beside its peers, in turns within each round, and print a Markdown table."""

import argparse
import sys
from collections import defaultdict
from contextlib import ExitStack

from benchmarks import report
from benchmarks.rabbitmq import running_rabbitmq
from benchmarks.trial import SCHEMES, Trial
from benchmarks.works import WORKS
from devtools.environment import forget_inherited_settings
from devtools.processes import unwind_on_termination


def main():
    parser = argparse.ArgumentParser("tox -e benchmarks --", description=__doc__)
    usual = [name for name, work in WORKS.items() if not work.long]
    parser.add_argument("--works", nargs="+", choices=WORKS, default=usual)
    parser.add_argument("--peers", nargs="+", choices=SCHEMES, default=list(SCHEMES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    forget_inherited_settings()
    unwind_on_termination()

    figures = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        wanted = {peer for name in options.works for peer in WORKS[name].peers} & {*options.peers}
        rabbitmq_port = stack.enter_context(running_rabbitmq()) if "rabbitmq" in wanted else None
        for number in range(options.rounds):
            for work in (WORKS[name] for name in options.works):
                peers = [peer for peer in work.peers if peer in wanted]
                # Nobody always goes first.
                peers = peers[::-1] if number % 2 else peers
                with ExitStack() as open_trials:
                    trials = [open_trials.enter_context(Trial(p, rabbitmq_port)) for p in peers]
                    for name, of_peers in work.measure(trials).items():
                        for peer, value in of_peers.items():
                            figures[name][peer].append(value)
                        shown = ", ".join(f"{peer} {value:.2f}" for peer, value in of_peers.items())
                        print(f"round {number + 1}: {name}: {shown}", file=sys.stderr)
    print(report.table(figures))
    if options.plot:
        report.plot(figures, options.plot)


if __name__ == "__main__":
    main()
