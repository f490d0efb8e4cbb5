"""The report: one page with no script, and nothing to fetch."""

import base64
import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from mpimr._base.types import Array
from mpimr._base.units import show_count, show_shape, show_size
from mpimr._engine.trace import PHASES
from mpimr._report import png
from mpimr._report.figures import Figures
from mpimr._report.progress import show_clock, show_seconds
from mpimr._report.timeline import Timeline

if TYPE_CHECKING:
    from mpimr._report.preview import Preview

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


def render(run: Figures, timeline: Timeline, preview: "Preview | None" = None) -> bytes:
    length = run["steps"][-1]["end"]
    page = _template().render(
        run=run,
        length=length,
        preview=preview,
        now=datetime.now().astimezone(),
        colours=COLOURS,
        own=set(run["job_counters"]),
        lanes=_lanes(timeline, length, run["ranks"]),
        ticks=_ticks(length),
    )
    return page.encode(errors="backslashreplace")  # a file's name need not be UTF-8


def _lanes(timeline: Timeline, length: float, ranks: int) -> dict[str, Any]:
    shares = timeline.shares(length)
    height = min(max(400 // len(shares), 8), 40)
    gap = height // 8
    every = 1 if height >= 14 else 4  # lanes for each label
    return {
        "image": _stack(shares, height - gap, gap),
        "height": height * len(shares),
        "group": timeline.group,
        "labels": [
            (rank, rank // timeline.group * height + (height - gap) / 2)
            for rank in range(0, ranks, timeline.group * every)
        ],
    }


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


def _extremes(rows: list[Figures], most: int) -> list[Figures]:
    """All the rows, or if they are too many the busiest and the idlest."""
    if len(rows) <= most:
        return rows
    ordered = sorted(rows, key=lambda row: -row["work_seconds"] / row.get("ranks", 1))
    return ordered[: most // 2] + ordered[-most // 2 :]


def _gradient(phases: dict[str, float], whole: float) -> str:
    """A stacked bar, as the stops of one CSS gradient."""
    stops, end = [], 0.0
    for phase, seconds in phases.items():
        if (share := 100 * seconds / (whole or 1)) >= 0.5:
            stops.append(f"{COLOURS[phase]} 0 {(end := end + share):.0f}%")
    return ",".join([*stops, "#0000 0 100%"])


def _text(value: Any, most: int = 120) -> str:
    """A user's value, cut short, with control characters spelt out."""
    if isinstance(value, bytes):
        value = value[: 4 * most].decode(errors="backslashreplace")
    text = f"{value:.8g}" if isinstance(value, float) else str(value)
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def _option(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return _text(", ".join(map(str, value)) if isinstance(value, list) else value, 300)


_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]")


@cache
def _template() -> jinja2.Template:
    folder = Path(__file__).with_name("templates")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        optimized=False,  # it takes longer than it saves
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "SHORT": SHORT,
        "LONG": LONG,
        "style": (folder / "report.css").read_text(),
    }
    environment.filters |= {
        "clock": show_clock,
        "counted": show_count,
        "data_url": lambda image: "data:image/png;base64," + base64.b64encode(image).decode(),
        "extremes": _extremes,
        "gradient": _gradient,
        "number": "{:,}".format,
        "option": _option,
        "percent": lambda part: "\u2013" if part is None else f"{part:.0%}",
        "seconds": lambda seconds: "\u2013" if seconds is None else show_seconds(seconds),
        "shape": show_shape,
        "size": lambda size: show_size(size) if size else "\u2013",
        "text": _text,
    }
    return environment.get_template("report.html")
