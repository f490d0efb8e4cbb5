"""Outcomes as Markdown."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.case import Outcome
from bench.targets import Figures

LEGEND = (
    "Times are medians of whole processes, run in turn with their inputs in the page cache "
    "unless a title says otherwise. "
    "The peak is the resident memory of the largest process: for mpimr, of any one rank. "
    "The floor starts the ranks and reads the bytes. "
    "A case marked `@F` ran on F times the data that its title and targets are for."
)


def write_report(folder: Path) -> Path:
    """Gather every outcome saved in the folder, by this run or an earlier one, on one page."""
    outcomes = Outcome.saved_in(folder)
    outcomes.sort(key=lambda outcome: (-outcome.scale, outcome.name))
    parts = ["# Benchmark results", LEGEND, target_table(outcomes), *map(_section, outcomes)]
    page = folder / "results.md"
    page.write_text("\n\n".join(parts) + "\n")
    return page


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def seconds_of(outcome: Outcome, name: str) -> str:
    """A contestant's median time, or why there is none."""
    if name in outcome.samples:
        return f"{Figures(outcome.samples).seconds(name):.2f}"
    return outcome.absent.get(name, "not run")


def target_table(outcomes: Iterable[Outcome]) -> str:
    rows = []
    for outcome in outcomes:
        if outcome.errors:
            rows.append([outcome.label, "", "", "", "**failed**"])
            continue
        for verdict in outcome.verdicts:
            met = {True: "yes", False: "**no**", None: "not measured"}[verdict.met]
            rows.append([outcome.label, verdict.claim, verdict.measured or "", verdict.goal, met])
    return table(["Case", "Figure", "Measured", "Target", "Met"], rows)


def _section(outcome: Outcome) -> str:
    parts = [f"## {outcome.label}", f"{outcome.title}. {outcome.machine}; {outcome.date}."]
    parts.append(_time_table(outcome))
    if outcome.errors:
        parts += [f"```\n{error}\n```" for error in outcome.errors]
    else:
        agreed = "; ".join(outcome.agreed)
        parts.append(f"Answers agree: {agreed}." if agreed else "No two answers to compare.")
        parts.append(f"![Time and memory]({outcome.label}.png)")
    return "\n\n".join(parts)


def _time_table(outcome: Outcome) -> str:
    figures = Figures(outcome.samples)
    rows = []
    for name, samples in outcome.samples.items():
        times = [sample.seconds for sample in samples]
        ratio = figures.seconds(name) / figures.seconds(next(iter(outcome.samples)))
        spread = f"{min(times):.2f} to {max(times):.2f}"
        median, peak = f"{figures.seconds(name):.2f}", f"{figures.megabytes(name):.0f}"
        rows.append([name, median, spread, len(times), f"{ratio:.2f}x", peak])
    rows += [[name, reason, "", "", "", ""] for name, reason in outcome.absent.items()]
    return table(["Program", "Seconds", "Spread", "Runs", "Over the first", "Peak MB"], rows)
