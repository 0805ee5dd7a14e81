"""Draws the waits of overload.py."""

from benchmarks.flow import overload
from benchmarks.report import LABELS

_PANELS = {
    "flood": ("50 light tenants, while one floods", overload.FLOOD_AT, "the flood begins"),
    "wait": (f"Overload, with hard_wait={overload.HARD_WAIT}", overload.DEATH_AT, "half die"),
}
# The two peers' lines coincide, so the one that is drawn first is wider.
_STYLES = {"stock": ("#c2410c", 14), "rabbitmq": ("#e0a100", 3), "watermarks": ("#0b6bcb", 4)}
_ALONG_THE_LINE = {"rotation": 90, "ha": "right", "va": "center", "color": "#555555"}


def plot(waits, path):
    """`waits[work][peer]` has each task's start and its wait, in seconds."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(waits), 3.4), layout="constrained")
    panels = figure.subplots(ncols=len(waits), squeeze=False)[0]
    for axes, (work, of_peers) in zip(panels, waits.items(), strict=True):
        title, event_at, event = _PANELS[work]
        for peer, (colour, size) in _STYLES.items():
            if peer in of_peers:
                points = zip(*of_peers[peer], strict=True)
                axes.scatter(*points, size, colour, linewidths=0, label=LABELS[peer])
        axes.axvline(event_at, color="#888888", linestyle=":", linewidth=1)
        axes.text(event_at, 0.6, event, transform=axes.get_xaxis_transform(), **_ALONG_THE_LINE)
        axes.set(title=title, xlabel="when a task started, s", ylabel="how long it had waited, s")
        axes.spines[["top", "right"]].set_visible(False)
    legend = panels[-1].legend(frameon=False, loc="upper left", fontsize=9)
    for handle in legend.legend_handles:
        handle.set_sizes([30])
    figure.savefig(path, dpi=130)
