"""Says what limited a run, and what to try.

Each suspect estimates the seconds by which the run would be shorter without it.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from statistics import fmean, median

from mpimr._base.units import show_count, show_size
from mpimr._report.figures import Figures
from mpimr._report.progress import show_seconds

BRIEF = 0.3  # seconds: the fixed costs of a shorter run hide all else
BRIEF_LIVE = 10  # a running job's accounts lag, and a shorter one's by too much
NOTABLE, LEAST = 0.1, 0.25  # what a fault must cost: a part of the run, and seconds
SLOW = 0.7  # of the usual speed


@dataclass(frozen=True)
class Finding:
    cause: str
    seconds: float
    text: str
    advice: str


def judge(run: Figures) -> list[Figures]:
    """The findings, the costliest first."""
    length, ended = run["steps"][-1]["end"], run["state"] == "finished"
    if run["state"] == "failed" or not run["work_seconds"] or (not ended and length < BRIEF_LIVE):
        return []
    if length < BRIEF:
        text = "The run was too short to show what would limit a longer one."
        return [asdict(Finding("brief", length, text, "Judge the speed on a larger input."))]

    suspects = (_crowding, _slow_host, _restart, _spilling, _uneven_map, _uneven_reduce, _serial)
    least = max(NOTABLE * length, LEAST)
    faults = [fault for suspect in suspects for fault in suspect(run) if fault.seconds > least]
    if any(fault.cause == "slow host" for fault in faults):  # it makes even shares look uneven
        faults = [fault for fault in faults if not fault.cause.startswith("uneven")]
    main = _main_work(run, length)
    if not faults or (main.cause in ("disk", "network") and main.seconds > 0.3 * length):
        faults.append(main)
    return [asdict(fault) for fault in sorted(faults, key=lambda fault: -fault.seconds)[:3]]


def _spent(rows: list[Figures], *phases: str) -> list[float]:
    return [sum(row["phases"][phase] for phase in phases) for row in rows]


def _crowding(run: Figures) -> Iterator[Finding]:
    def excess(host: Figures) -> float:
        return host["work_seconds"] / host["ranks"] * (1 - host["cores"] / host["ranks"])

    half = run["steps"][-1]["end"] / 2
    if busy := [host for host in run["by_host"] if host["cpu_seconds"] > half * host["cores"] > 0]:
        host = max(busy, key=excess)
        yield Finding(
            "too few cores",
            excess(host),
            f"{host['ranks']} ranks shared the {show_count(host['cores'], 'core')} of "
            f"{host['host']}, so much of what looks like work was waiting for a core.",
            "Start one rank for each core.",
        )


def _slow_host(run: Figures) -> Iterator[Finding]:
    hosts = [host for host in run["by_host"] if host["splits"] and _spent([host], "map")[0]]
    if len(hosts) < 2:
        return
    seconds = _spent(hosts, "read", "map")
    rates = [host["input_bytes"] / spent for host, spent in zip(hosts, seconds, strict=True)]
    slowest = rates.index(rate := min(rates))
    host, others = hosts.pop(slowest), rates[:slowest] + rates[slowest + 1 :]
    if rate < SLOW * (usual := median(others)):
        # Splits go to whoever asks, so the others make up for it, but they wait for its last.
        made_up = seconds[slowest] * (1 - rate / usual) / run["ranks"]
        late = host["work_seconds"] / host["ranks"]
        late -= median(other["work_seconds"] / other["ranks"] for other in hosts)
        yield Finding(
            "slow host",
            made_up + max(late, 0),
            f"One host was slow: a rank on {host['host']} mapped {show_size(rate)}/s, against "
            f"{show_size(usual)}/s elsewhere.",
            "Look for other work or a failing disk on it, give it fewer ranks, or leave it out.",
        )


def _restart(run: Figures) -> Iterator[Finding]:
    lost = sum(step["end"] - step["start"] for step in run["steps"] if step["abandoned"])
    yield Finding(
        "restart",
        lost,
        f"The job started again after {show_seconds(lost)}, when the input turned out not to have "
        "the order or the type of its samples.",
        "Keep the cells in order throughout, and write the values of a float matrix as floats.",
    )


def _spilling(run: Figures) -> Iterator[Finding]:
    if spilled := sum(row["spilled_bytes"] for row in run["by_rank"]):
        yield Finding(
            "spilling",
            seconds := max(_spent(run["by_rank"], "spill")),
            f"{show_size(spilled)} did not fit in memory, and spilling it took "
            f"{show_seconds(seconds)}.",
            "Raise --memory-per-rank, add hosts, or point --scratch at a fast local disk.",
        )


def _uneven_map(run: Figures) -> Iterator[Finding]:
    spent = _spent(run["by_rank"], "read", "map")
    lost, worst = max(spent) - fmean(spent), run["by_rank"][spent.index(max(spent))]
    mapped = sum(bool(row["input_bytes"]) for row in run["by_rank"])
    advice = "Pass a smaller --split-size, so that there is more to share out."
    if run["engine"].get("map_ranks", run["ranks"]) < run["ranks"]:
        advice = "Raise --map-ranks, or leave it out."
    if mapped < run["ranks"]:
        text = f"Only {mapped} of {run['ranks']} ranks had any input to map."
    else:
        text = (
            f"Mapping was uneven: rank {worst['rank']} took {show_seconds(max(spent))} for "
            f"{show_count(worst['splits'], 'split')}, against a mean of "
            f"{show_seconds(fmean(spent))}."
        )
    yield Finding("uneven map", lost, text, advice)


def _uneven_reduce(run: Figures) -> Iterator[Finding]:
    spent = _spent(run["by_rank"], "reduce")
    lost, worst = max(spent) - fmean(spent), run["by_rank"][spent.index(max(spent))]
    took = f"reduced for {show_seconds(max(spent))}, against a mean of {show_seconds(fmean(spent))}"
    hot = run["heaviest_key"]
    if hot and hot["rank"] == worst["rank"] and hot["share"] > 1 / run["ranks"]:
        yield Finding(
            "hot key",
            lost,
            f"One key, {hot['key']}, had {hot['share']:.0%} of "
            f"all records, so rank {worst['rank']} {took}.",
            "Give the job a combiner, or spread that key over several and merge them afterwards.",
        )
        return
    advice = "Use more keys, or look for a few that are costly to reduce."
    if run["engine"].get("reduce_ranks", run["ranks"]) < run["ranks"]:
        advice = "Raise --reduce-ranks, or leave it out."
    text = f"Reducing was uneven: rank {worst['rank']} {took}."
    yield Finding("uneven reduce", lost, text, advice)


def _serial(run: Figures) -> Iterator[Finding]:
    first, *others = _spent(run["by_rank"], "plan", "write")
    alone = first - fmean(others or [first])
    yield Finding(
        "serial work",
        alone * (1 - 1 / run["ranks"]),
        f"Rank 0 spent {show_seconds(alone)} alone, opening the input and finishing the output.",
        "Use fewer and larger input files, and write .h5, which all ranks write at once.",
    )


def _main_work(run: Figures, length: float) -> Finding:
    """The phase that took longest."""
    means = {p: total / run["ranks"] for p, total in run["total_phases"].items() if p != "wait"}
    phase = max(means, key=means.__getitem__)
    seconds, count = means[phase], run["counters"] | {"input_bytes": run["input_bytes"]}

    def rate(counter: str) -> str:
        return f", at {show_size(count[counter] / seconds)}/s" if count.get(counter) else ""

    scale = "More ranks, on more cores, should make it faster."
    local = "Point --scratch at a fast local disk, or raise --memory-per-rank."
    cause, doing, detail, advice = {
        "read": ("disk", "Reading the input", rate("input_bytes"), _READING),
        "map": ("processor", "Mapping", rate("input_bytes"), scale),
        "shuffle": ("network", "The shuffle", rate("shuffled_bytes"), _SHUFFLING),
        "reduce": ("processor", "Reducing", "", scale),
        "spill": ("spilling", "Spilling", rate("spilled_bytes"), local),
        "write": ("disk", "Writing the result", rate("output_bytes"), _WRITING),
        "checkpoint": ("disk", "Saving checkpoints", "", "Raise --checkpoint-every."),
        "plan": ("serial work", "Preparing and finishing", "", "More ranks would not help."),
    }[phase]
    text = f"{doing} set the pace: it took {min(seconds / length, 1):.0%} of the time{detail}."
    return Finding(cause, seconds, text, advice)


_READING = "Keep the input on a faster disk, or in a binary form (mpimr run convert)."
_WRITING = "Write to a faster disk, as .h5 or .npy, or with a narrower --dtype."
_SHUFFLING = "Send less, with a combiner or sorted input, or check the network with mpimr doctor."
