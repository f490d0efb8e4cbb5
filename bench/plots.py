"""Outcomes as pictures."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from bench.case import Outcome
from bench.targets import Figures

OURS, PEER, FLOOR = "#1f6fb2", "#e08a2e", "#b0b0b0"


def plot_outcome(outcome: Outcome, path: Path) -> None:
    """Bars of median time, with a dot for each run, beside bars of peak memory."""
    names, figures = list(outcome.samples), Figures(outcome.samples)
    colours = [FLOOR if n == "floor" else OURS if n.startswith("mpimr") else PEER for n in names]

    figure = Figure(figsize=(9, 1.3 + 0.4 * len(names)), layout="constrained")
    figure.suptitle(outcome.title + (f" (scale {outcome.scale:g})" if outcome.scale != 1 else ""))
    time, memory = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    for axes, summary, label, form in (
        (time, figures.seconds, "seconds", "%.2f"),
        (memory, figures.megabytes, "peak MB of the largest process", "%.0f"),
    ):
        bars = axes.barh(names, [summary(name) for name in names], color=colours)
        axes.bar_label(bars, fmt=form, padding=6)
        axes.set_xlabel(label)
        axes.margins(x=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    for row, samples in enumerate(outcome.samples.values()):
        time.plot([sample.seconds for sample in samples], [row + 0.3] * len(samples), "k.", ms=3)
    time.invert_yaxis()
    figure.savefig(path, dpi=120)


def plot_sweep(title: str, series: Mapping[str, Mapping[int, float]], path: Path) -> None:
    """Seconds against a matrix's side, on logarithmic axes. Published series are dashed."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for label, points in series.items():
        axes.loglog(*zip(*sorted(points.items()), strict=True), _style(label), label=label)
    axes.set(title=title, xlabel="side of the matrix", ylabel="seconds")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=120)


def _style(label: str) -> str:
    return "x--" if label.startswith("published") else "o-"
