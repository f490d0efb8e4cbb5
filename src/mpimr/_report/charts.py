"""The parts of the report that show the ranks' work: the timeline, the traffic and the tables."""

from collections.abc import Callable, Iterator

import numpy as np

from mpimr._base.types import Array
from mpimr._base.units import show_count, show_size
from mpimr._engine.trace import PHASES
from mpimr._report import png
from mpimr._report.figures import Figures
from mpimr._report.markup import Content, Html, heading, image, show_value, tag
from mpimr._report.progress import show_clock, show_seconds
from mpimr._report.timeline import Timeline

COLOURS = {
    "read": "#6cc3ee",
    "map": "#2f6fdb",
    "shuffle": "#f2b134",
    "reduce": "#1fa37a",
    "spill": "#e0503c",
    "write": "#a062d8",
    "checkpoint": "#e88ac0",
    "plan": "#7f8b9e",
    "wait": "#8b97a833",
}
SHORT, LONG = 16, 1024  # the most rows of ranks or hosts in a table: folded, and unfolded
DASH = "\N{EN DASH}"  # stands for no figure


def show_percent(part: float | None) -> str:
    return DASH if part is None else f"{part:.0%}"


def _size(size: int) -> str:
    return show_size(size) if size else DASH


# The timeline


def timeline_chart(run: Figures, timeline: Timeline) -> Html:
    length, group = run["steps"][-1]["end"], timeline.group
    remark = f"a lane for each {f'{group} ranks' if group > 1 else 'rank'}"
    if run["state"] == "running":
        remark += ", as last heard from"
    if run["seconds"] > 1.05 * length:
        remark += f"; it begins {show_seconds(run['seconds'] - length)} into the run"
    axis = (tag("span", label, style=f"left:{at / length:.2%}") for at, label in _ticks(length))
    return tag(
        "section",
        heading("Timeline", remark),
        tag(
            "div.timeline",
            tag("div.steps", _steps(run["steps"], length)),
            tag("div.lanes", _lanes(timeline, length, run["ranks"])),
            tag("div.axis", axis),
        ),
        _legend(run),
    )


def _steps(steps: list[Figures], length: float) -> Iterator[Html]:
    for step in steps:
        seconds, label = step["end"] - step["start"], step["name"]
        if seconds > length / 60:
            yield tag(
                "span",
                label + ", abandoned" * step["abandoned"] if seconds > length / 16 else None,
                title=f"{label}: {show_seconds(seconds)}",
                style=f"left:{step['start'] / length:.2%};width:{seconds / length:.2%}",
            )


def _lanes(timeline: Timeline, length: float, ranks: int) -> Iterator[Html]:
    shares = timeline.shares(length)
    height = min(max(400 // len(shares), 8), 40)
    gap = height // 8
    every = 1 if height >= 14 else 4  # lanes for each label
    picture = _stack(shares, height - gap, gap)
    yield image(picture, "What each rank was doing over time", height=height * len(shares))
    for rank in range(0, ranks, timeline.group * every):
        middle = rank // timeline.group * height + (height - gap) / 2
        yield tag("span", str(rank), style=f"top:{middle}px")


def _stack(shares: Array, height: int, gap: int) -> bytes:
    """In each column of a lane, the phases are stacked by their shares, with waiting on top."""
    lanes, columns, _ = shares.shape
    levels = (np.arange(height, dtype=np.float32)[::-1, None] + 0.5) / height
    pixels = np.zeros((lanes, height + gap, columns), np.uint8)
    for top in shares.cumsum(axis=2, dtype=np.float32).transpose(2, 0, 1):
        pixels[:, :height] += top[:, None, :] < levels
    pixels[:, height:] = len(PHASES)
    palette = [[*bytes.fromhex((COLOURS[phase] + "ff")[1:9])] for phase in PHASES] + [[0] * 4]
    return png.encode(pixels.reshape(-1, columns), np.array(palette))


def _ticks(length: float) -> list[tuple[float, str]]:
    """The time axis's ticks and their labels, at round intervals."""
    steps = [m * 10.0**e for e in range(-4, 1) for m in (1, 2, 5)] + [10, 15, 30]
    steps += [m * unit for unit in (60, 3600) for m in (1, 2, 5, 10, 15, 30)]
    step = next((step for step in steps if length / step < 9), length / 8)
    label: Callable[[float], str] = show_clock if length >= 100 else "{:g} s".format
    return [(i * step, label(round(i * step, 6))) for i in range(int(length / step + 0.85))]


def _legend(run: Figures) -> Content:
    work, wait = run["work_seconds"], run["wait_seconds"]
    if not (spent := work + wait):
        return None
    entries = (
        tag(
            "li",
            tag("i", style=f"background:{COLOURS[phase]}"),
            "plan, finish " if phase == "plan" else f"{phase} ",
            tag("span.soft", show_percent(seconds / spent) if seconds >= spent / 200 else "<1%"),
        )
        for phase, seconds in run["total_phases"].items()
        if seconds
    )
    work, wait = (f"{seconds:,.{2 if spent < 100 else 0}f} s" for seconds in (work, wait))
    return tag("ul.legend", entries), tag(
        "p.formula.soft",
        "Parallel efficiency = work ÷ (work + waiting), each summed over all ranks = "
        f"{work} ÷ ({work} + {wait}) = ",
        tag("b", show_percent(run["efficiency"])),
    )


# The traffic


def traffic_chart(run: Figures) -> Html | None:
    sent, group = run["traffic"]["bytes"], run["traffic"]["ranks_per_group"]
    if not (most := max(map(max, sent))):
        return None
    side, firsts = len(sent), range(0, run["ranks"], group)
    labels = [None if i % ((side + 7) // 8) else str(first) for i, first in enumerate(firsts)]
    names = [
        f"{first}{DASH}{min(first + group, run['ranks']) - 1}" if group > 1 else first
        for first in firsts
    ]
    cells = [tag("span", label) for label in ("from \\ to", *labels)]
    for label, sender, row in zip(labels, names, sent, strict=True):
        cells.append(tag("span.from", label))
        cells += (
            tag(
                "i",
                _size(size) if side <= 6 else None,
                title=f"{sender} → {receiver}: {_size(size)}",
                style=f"--part:{size / most:.2f}",
            )
            for receiver, size in zip(names, row, strict=True)
        )
    kept = "stayed within a group" if group > 1 else "a rank kept"
    note = [f"The strongest colour is {show_size(most)}. The diagonal is what {kept}."]
    if hot := run["heaviest_key"]:
        note += [" The heaviest key is ", tag("code", show_value(hot["key"]))]
        note += [f", with {show_count(hot['records'], 'record')} on rank {hot['rank']}."]
    return tag(
        "section",
        heading("Who sent how much to whom", f"in groups of {group} ranks" if group > 1 else None),
        tag("div.traffic" + ".fine" * (side > 6), cells, style=f"--side:{side}"),
        tag("p.note.soft", note),
    )


# The tables of ranks and of hosts

_COLUMNS: dict[str, Callable[[Figures], str]] = {
    "At work": lambda row: show_percent(row["efficiency"]),
    "Splits": lambda row: f"{row['splits']:,}",
    "Mean split": lambda row: show_seconds(row["mean_split_seconds"]) if row["splits"] else DASH,
    "Read": lambda row: _size(row["input_bytes"]),
    "Sent": lambda row: _size(row["shuffled_bytes"]),
    "Received": lambda row: _size(row["received_bytes"]),
    "Spilled": lambda row: _size(row["spilled_bytes"]),
    "Peak memory": lambda row: _size(row["peak_memory"]),
}


def work_table(title: str, rows: list[Figures], run: Figures) -> Html:
    length, remark, unfolded = run["steps"][-1]["end"], None, None
    if len(rows) > SHORT:
        remark = f"the {SHORT // 2} busiest and the {SHORT // 2} idlest of {len(rows):,}"
    if remark and run["state"] != "running":
        label = tag("summary", "Show all" if len(rows) <= LONG else f"Show {LONG:,}")
        unfolded = tag("details", label, _table(_extremes(rows, LONG), length))
    return tag("section", heading(title, remark), _table(_extremes(rows, SHORT), length), unfolded)


def _extremes(rows: list[Figures], most: int) -> list[Figures]:
    """All the rows, or if they are too many the busiest and the idlest."""
    if len(rows) <= most:
        return rows
    ordered = sorted(rows, key=lambda row: -row["work_seconds"] / row.get("ranks", 1))
    return ordered[: most // 2] + ordered[-most // 2 :]


def _table(rows: list[Figures], length: float) -> Html:
    """On a narrow screen each row is a card, which takes its labels from the table's style."""
    names = ["Rank", "Host"] if "rank" in rows[0] else ["Host", "Ranks"]
    head = tag("tr", (tag("th", name) for name in [*names, "Time", *_COLUMNS]))
    labels = ";".join(f"--label{n}:'{name}'" for n, name in enumerate([*names, *_COLUMNS], 1))
    body = (_row(row, length) for row in rows)
    return tag("div.scroll", tag("table.figures", head, body, style=labels))


def _row(row: Figures, length: float) -> Html:
    host = show_value(row["host"], 24 if "rank" in row else 40)
    first, second = (str(row["rank"]), host) if "rank" in row else (host, str(row["ranks"]))
    stops = _gradient(row["phases"], length * row.get("ranks", 1))
    return tag(
        "tr",
        tag("th", first),
        tag("th.soft", second),
        tag("td", tag("i", style=f"background:linear-gradient(90deg,{stops})")),
        (tag("td", show(row)) for show in _COLUMNS.values()),
    )


def _gradient(phases: dict[str, float], whole: float) -> str:
    """A stacked bar, as the stops of one CSS gradient."""
    stops, end = [], 0.0
    for phase, seconds in phases.items():
        if (share := 100 * seconds / (whole or 1)) >= 0.5:
            stops.append(f"{COLOURS[phase]} 0 {(end := end + share):.0f}%")
    return ",".join([*stops, "#0000 0 100%"])
