"""The report: one page with no script, and nothing to fetch."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpimr._base.options import flag_of
from mpimr._base.units import show_count, show_shape, show_size
from mpimr._report.charts import DASH, show_percent, timeline_chart, traffic_chart, work_table
from mpimr._report.figures import Figures
from mpimr._report.markup import Content, Html, heading, image, show_value, tag
from mpimr._report.progress import show_clock, show_seconds
from mpimr._report.timeline import Timeline

if TYPE_CHECKING:
    from mpimr._report.preview import Preview

MAX_COUNTERS, MAX_NOTES = 200, 20
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = Html((Path(__file__).with_name("static") / "report.css").read_text())


def render(run: Figures, timeline: Timeline, preview: "Preview | None" = None) -> bytes:
    body = tag(
        "body",
        _header(run),
        _alerts(run),
        _overview(run),
        _findings(run),
        _steps(run),
        timeline_chart(run, timeline),
        tag("div.columns", _result(preview) if preview else None, traffic_chart(run)),
        work_table("Ranks", run["by_rank"], run),
        work_table("Hosts", run["by_host"], run),
        tag("div.columns", tag("section", _counters(run)), tag("section", _options(run))),
        data_state=run["state"],
    )
    page = "<!doctype html>\n" + tag("html", tag("head", _head(run)), body, lang="en")
    return page.encode(errors="backslashreplace")  # a file's name need not be UTF-8


def _head(run: Figures) -> Iterator[Html]:
    """The web launcher reads the `meta` elements that come before the title."""
    running, step, progress = run["state"] == "running", run["steps"][-1]["name"], run["progress"]
    left = f", about {show_clock(run['seconds_left'])} left" if run["seconds_left"] else ""
    yield tag("meta", charset="utf-8")
    yield tag("meta", name="mpimr-progress", content=f"{progress or 0:.3f}")
    yield tag("meta", name="mpimr-doing", content=step * running + left)
    if running:
        yield tag("meta", http_equiv="refresh", content=2)
    yield tag("meta", http_equiv="Content-Security-Policy", content=_POLICY)
    yield tag("meta", name="viewport", content="width=device-width, initial-scale=1")
    state = f"{step} {progress:.0%}" if running and progress else run["state"]
    yield tag("title", f"{state} · {show_value(run['job'])} · mpimr")
    yield tag("link", rel="icon", href="data:,")
    yield tag("style", _STYLE)


def _header(run: Figures) -> Html:
    started, now = run["started"][:19].replace("T", " "), datetime.now().astimezone()
    until = f"{'as of' if run['state'] == 'running' else 'ended'} {now:%H:%M:%S %Z}"
    more = len(run["inputs"]) - 3
    return tag(
        "header",
        tag("h1", show_value(run["job"]), " ", tag("span", run["state"], id="state")),
        tag("p.soft", f"mpimr {run['version']} · started {started} · {until}"),
        tag(
            "p.files",
            ((tag("code", show_value(name, 80)), " ") for name in run["inputs"][:3]),
            f"and {more:,} more → " if more > 0 else "→ ",
            tag("code", show_value(run["output"], 80)),
        ),
    )


def _alerts(run: Figures) -> Iterator[Html]:
    if run["error"]:
        when = f"in the {run['steps'][-1]['name']} step, after {show_seconds(run['seconds'])}"
        message = tag("pre", show_value(run["error"], 20000), id="error")
        yield tag("section.alert", heading(f"{run['state'].capitalize()} {when}"), message)


def _overview(run: Figures) -> Html:
    lines = (tag("li", show_value(note, 400)) for note in run["notes"][:MAX_NOTES])
    return tag(
        "section.top",
        tag("div.meter", tag("i", style=f"width:{run['progress'] or 0:.2%}")),
        tag("dl.tiles", _tiles(run)),
        tag("ul.notes.soft", lines) if run["notes"] else None,
    )


def _tiles(run: Figures) -> Iterator[Html]:
    def tile(name: str, figure: str, remark: str, id: str | None = None) -> Html:
        return tag("div", tag("dt", name), tag("dd", figure, tag("small", remark)), id=id)

    def amount(size: int) -> str:
        return show_size(size) if size else "nothing"

    running, ranks, hosts = run["state"] == "running", run["ranks"], run["by_host"]
    scope = f"of the {run['steps'][-1]['name']} step"
    if run["state"] == "finished":
        scope = show_count(sum(host["splits"] for host in hosts), "split")
    yield tile("Progress", show_percent(run["progress"]), scope, "progress")
    where = f"on {show_count(ranks, 'rank')}, {show_count(len(hosts), 'host')}"
    yield tile("Time", (show_clock if running else show_seconds)(run["seconds"]), where, "elapsed")
    if running:
        left = DASH if run["seconds_left"] is None else show_clock(run["seconds_left"])
        yield tile("Time left", left, "in this step, at this pace", "left")
    speed = f"{show_size(run['bytes_per_second'])}/s" if run["bytes_per_second"] else DASH
    yield tile("Throughput", speed, f"{amount(run['input_bytes'])} read")
    busy = f"{ranks * (run['efficiency'] or 0):.1f} of {show_count(ranks, 'rank')} at work"
    yield tile("Parallel efficiency", show_percent(run["efficiency"]), busy)
    if not running:
        shuffled, spilled = (run["counters"].get(f"{n}_bytes", 0) for n in ("shuffled", "spilled"))
        yield tile("Shuffled", show_size(shuffled), f"{amount(spilled)} spilled")


def _findings(run: Figures) -> Html | None:
    findings = [
        tag(
            "div.finding" + ".benign" * (each["cause"] in ("processor", "brief")),
            tag("b", each["cause"]),
            tag("p", show_value(each["text"], 400), " ", tag("span.soft", each["advice"])),
        )
        for each in run["findings"]
    ]
    title = "What limits the run so far" if run["state"] == "running" else "What limited the run"
    return tag("section", heading(title), findings, id="verdict") if findings else None


def _steps(run: Figures) -> Html | None:
    if len(jobs := run["jobs"]) < 2 or not any(job["records"] for job in jobs):
        return None
    titles = {"records": "Records in", "rows": "Rows out", "bad_records": "Bad records"}
    head = tag("tr", tag("th", "Step"), (tag("th.number", title) for title in titles.values()))
    rows = [
        tag(
            "tr",
            tag("td", f"{number}. {show_value(job['job'])}"),
            (tag("td.number", f"{job[name]:,}") for name in titles),
        )
        for number, job in enumerate(jobs[:MAX_COUNTERS], 1)
    ]
    remark = f"{len(rows)} of {len(jobs):,}" if len(rows) < len(jobs) else None
    table = tag("div.scroll", tag("table.rows", head, rows))
    return tag("section.table", heading("Steps", remark), table, id="steps")


def _result(preview: "Preview") -> Html:
    if picture := preview.picture:
        remark = show_shape(picture.shape) + ", the first channel" * (len(picture.shape) > 2)
        remark += ", from a sample of its rows" * picture.sampled
        scale = tag("i", style=f"background:linear-gradient(90deg,{','.join(picture.colours)})")
        caption = tag("figcaption", f"{picture.low:.4g}", scale, f"{picture.high:.4g}")
        figure = tag("figure", image(picture.png, "The result as a heat map"), caption)
        return tag("section", heading("Result", remark), figure, id="result")
    if not preview.rows:
        fault = preview.error and f"It cannot be shown here: {show_value(preview.error, 400)}"
        return tag("section", heading("Result"), tag("p", fault or "It has no rows."), id="result")

    def cell(name: str, value: Any, like: Any) -> Html:
        text = "" if value is None else show_value(value)
        return tag(name + ".number" * isinstance(like, int | float), text)

    rows = [tag("tr", (cell("td", value, value) for value in row)) for row in preview.rows]
    head = [cell("th", *pair) for pair in zip(preview.names, preview.rows[0], strict=False)]
    remark = "the first " * preview.has_more + show_count(len(rows), "row")
    if len(head) < len(preview.names):
        remark += f", in {len(head)} of {len(preview.names)} columns"
    return tag(
        "section.table",
        heading("Result", remark),
        tag("div.scroll", tag("table.rows", tag("tr", head) if head else None, rows)),
        tag("p.note.soft", tag("code", "mpimr cat"), " prints all.") if preview.has_more else None,
        id="result",
    )


def _pairs(pairs: Iterable[tuple[str, str]], if_none: str = "") -> Html:
    rows = [tag("div", tag("dt", show_value(name, 60)), tag("dd", value)) for name, value in pairs]
    return tag("dl.pairs", rows) if rows else tag("p.soft", if_none)


def _counters(run: Figures) -> Iterator[Content]:
    count, own = run["counters"], run["job_counters"]
    yield heading("Counters")
    yield _pairs(((name, f"{count[name]:,}") for name in sorted(count.keys() - own)), "None yet.")
    if own:
        remark = f"{MAX_COUNTERS} of {len(own):,}" if len(own) > MAX_COUNTERS else None
        yield heading("The job's counters", remark)
        yield _pairs((name, f"{count[name]:,}") for name in own[:MAX_COUNTERS])


def _options(run: Figures) -> Iterator[Content]:
    sizes = "memory_per_rank", "split_size"
    engine = {name: show_size(v) if name in sizes else v for name, v in run["engine"].items()}
    yield heading("Options"), _pairs(_flags(run["options"]), "The job has none.")
    yield heading("Engine options", "that differ from the defaults"), _pairs(_flags(engine))


def _flags(options: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in options.items():
        if isinstance(value, bool):
            value = "yes" if value else "no"
        elif isinstance(value, list):
            value = ", ".join(map(str, value))
        if value is not None:
            yield flag_of(name), show_value(value, 300)
