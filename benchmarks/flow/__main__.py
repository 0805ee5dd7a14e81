"""Measures flow control, and prints each figure beside its target. Exits with 1 on a miss."""

import argparse
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

from benchmarks.flow import backlogs, costs, overload
from benchmarks.flow.figures import PEERS, table
from benchmarks.flow.plot import plot
from benchmarks.rabbitmq import running_rabbitmq
from devtools.environment import forget_inherited_settings
from devtools.processes import unwind_on_termination

WORKS = {
    "flood": overload.flood,
    "wait": overload.wait_mark,
    "shares": backlogs.shares,
    "rate": backlogs.rate,
    "ordered": backlogs.ordered,
    "tenants": costs.many_tenants,
    "cpu": costs.tenant_cpu,
    "blocked": costs.blocked,
}
_BESIDE_PEERS = {"flood", "wait"}


@dataclass
class Bench:
    """What the works share."""

    peers: list[str]
    blocked: int
    rabbitmq_port: int | None = None
    waits: dict = field(default_factory=dict)
    """For the plot."""

    def note_waits(self, work, peer, began, waits):
        points = [(at + wait - began, wait) for at, wait, has_started in waits if has_started]
        self.waits.setdefault(work, {})[peer] = points


def main():
    parser = argparse.ArgumentParser("tox -e flow-benchmarks --", description=__doc__)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--peers", nargs="*", choices=PEERS[1:], default=PEERS[1:])
    parser.add_argument("--blocked", type=int, default=1_000_000, help="messages, for that work")
    parser.add_argument("--plot", metavar="FILE", help="of the works flood and wait")
    options = parser.parse_args()
    forget_inherited_settings()
    unwind_on_termination()

    bench, figures = Bench([PEERS[0], *options.peers], options.blocked), []
    with ExitStack() as stack:
        if "rabbitmq" in bench.peers and _BESIDE_PEERS.intersection(options.works):
            bench.rabbitmq_port = stack.enter_context(running_rabbitmq())
        for name in options.works:
            began = time.monotonic()
            figures += WORKS[name](bench)
            print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(table(figures))
    if options.plot and bench.waits:
        plot(bench.waits, options.plot)
    return int(not all(figure.is_met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
