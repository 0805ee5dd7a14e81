"""A figure beside its target, and the table of them."""

from dataclasses import dataclass, field
from math import ceil, inf

from benchmarks.report import LABELS

PEERS = ("watermarks", "stock", "rabbitmq")


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float = -inf
    most: float = inf
    peers: dict[str, float] = field(default_factory=dict)
    """The same on other brokers, which have no target."""

    @classmethod
    def of_peers(cls, name, values, **target):
        return cls(name, values["watermarks"], peers=values, **target)

    @property
    def is_met(self):
        return self.least <= self.value <= self.most

    @property
    def target(self):
        if self.least == self.most:
            return _number(self.least)
        bounds = (("at least", self.least), ("at most", self.most))
        return ", ".join(f"{text} {_number(bound)}" for text, bound in bounds if abs(bound) < inf)


def percentile(values, percent):
    ranked = sorted(values)
    return ranked[ceil(len(ranked) * percent / 100) - 1]


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(figures):
    """Markdown."""
    ours, *others = PEERS
    rows = [["Figure", LABELS[ours], "Must be", "", *(LABELS[peer] for peer in others)]]
    rows.append(["---"] * len(rows[0]))
    for one in figures:
        verdict = one.target and ("met" if one.is_met else "**missed**")
        peers = [_number(one.peers[peer]) if peer in one.peers else "" for peer in others]
        rows.append([one.name, _number(one.value), one.target, verdict, *peers])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
