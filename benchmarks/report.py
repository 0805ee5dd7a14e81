"""Prints and plots `figures[name][peer]`, each a list with one value for each round."""

from statistics import median

LABELS = {
    "watermarks": "watermarks://",
    "stock": "stock redis://",
    "rabbitmq": "RabbitMQ",
    "redis-plus": "celery-redis-plus",
    "dramatiq": "Dramatiq",
    "ceiling": "no broker",
}


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def _spread(values):
    if not values:
        return ""
    return f"{_number(median(values))} ({_number(min(values))} to {_number(max(values))})"


def _ratios(of_peers, peer, base):
    """Round by round, since the two ran side by side."""
    return [a / b for a, b in zip(of_peers.get(peer, ()), of_peers.get(base, ()), strict=False)]


def table(figures):
    """Markdown. Each cell is a median, with the lowest and the highest round."""
    rows = [["Work", *LABELS.values(), "ours / stock", "ours / RabbitMQ"]]
    rows.append(["---"] * len(rows[0]))
    for name, of_peers in figures.items():
        ratios = [_ratios(of_peers, "watermarks", base) for base in ("stock", "rabbitmq")]
        rows.append([name, *map(_spread, [*(of_peers.get(peer) for peer in LABELS), *ratios])])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(figures, path):
    from matplotlib.figure import Figure

    rates = {name: of_peers for name, of_peers in figures.items() if name.endswith("(tasks/s)")}
    figure = Figure(figsize=(8, 0.95 * len(rates) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ("#0b6bcb", "#c2410c", "#e0a100", "#7c9a5a", "#7e57c2", "#c4c4c4")
    for offset, ((peer, label), colour) in enumerate(zip(LABELS.items(), colours, strict=True)):
        bars = {
            row: _ratios(of_peers, peer, "stock") for row, of_peers in enumerate(rates.values())
        }
        bars = {row + 0.14 * (offset - 2.5): ratios for row, ratios in bars.items() if ratios}
        drawn = axes.barh(
            list(bars), list(map(median, bars.values())), 0.13, label=label, color=colour
        )
        axes.bar_label(drawn, fmt="%.1f", padding=2, fontsize=7)
    axes.set_yticks(range(len(rates)), [name.removesuffix(" (tasks/s)") for name in rates])
    axes.invert_yaxis()
    axes.set_xlabel("tasks a second, over stock redis://")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=130)
