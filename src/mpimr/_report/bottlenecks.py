"""Says what limited a run, and what to try.

Each detector estimates how many seconds shorter the run would be without its bottleneck.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from mpimr._base.units import show_count, show_size
from mpimr._report.figures import Figures
from mpimr._report.progress import show_seconds

MIN_RUN_SECONDS = 0.3  # in a shorter run, fixed costs hide everything else
MIN_LIVE_SECONDS = 10  # a running job's statistics lag too much to diagnose it sooner
MIN_LOSS_FRACTION, MIN_LOSS_SECONDS = 0.1, 0.25  # a smaller loss is not reported
SLOW_HOST = 0.7  # a host is slow below this fraction of the others' median rate


@dataclass(frozen=True)
class Finding:
    cause: str
    seconds: float
    text: str
    advice: str


def find_bottlenecks(run: Figures) -> list[Figures]:
    """Returns up to three bottlenecks, the costliest first."""
    length = run["seconds"]
    too_soon = run["state"] != "finished" and length < MIN_LIVE_SECONDS
    if run["state"] == "failed" or not run["work_seconds"] or too_soon:
        return []
    if length < MIN_RUN_SECONDS:
        text = "The run was too short to show what would limit a longer one."
        return [asdict(Finding("brief", length, text, "Judge the speed on a larger input."))]

    detectors = (_few_cores, _slow_host, _restart, _spilling, _uneven_map, _uneven_reduce, _serial)
    least = max(MIN_LOSS_FRACTION * length, MIN_LOSS_SECONDS)
    found = [each for detect in detectors for each in detect(run) if each.seconds > least]
    if any(each.cause == "slow host" for each in found):  # it makes even shares look uneven
        found = [each for each in found if not each.cause.startswith("uneven")]
    main = _longest_phase(run, length)
    if not found or (main.cause in ("disk", "network") and main.seconds > 0.3 * length):
        found.append(main)
    return [asdict(each) for each in sorted(found, key=lambda each: -each.seconds)[:3]]


def _spent(rows: list[Figures], *phases: str) -> list[float]:
    return [sum(row["phases"][phase] for phase in phases) for row in rows]


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _few_cores(run: Figures) -> Iterator[Finding]:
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
    if rate < SLOW_HOST * (usual := float(np.median(others))):
        # Other ranks take over the splits that it cannot, but they still wait for its last one.
        made_up = seconds[slowest] * (1 - rate / usual) / run["ranks"]
        late = host["work_seconds"] / host["ranks"]
        late -= float(np.median([other["work_seconds"] / other["ranks"] for other in hosts]))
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
    lost, worst = max(spent) - _mean(spent), run["by_rank"][spent.index(max(spent))]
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
            f"{show_seconds(_mean(spent))}."
        )
    yield Finding("uneven map", lost, text, advice)


def _uneven_reduce(run: Figures) -> Iterator[Finding]:
    spent = _spent(run["by_rank"], "reduce")
    lost, worst = max(spent) - _mean(spent), run["by_rank"][spent.index(max(spent))]
    took = f"reduced for {show_seconds(max(spent))}, against a mean of {show_seconds(_mean(spent))}"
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
    alone = first - _mean(others or [first])
    yield Finding(
        "serial work",
        alone * (1 - 1 / run["ranks"]),
        f"Rank 0 spent {show_seconds(alone)} alone, opening the input and finishing the output.",
        "Use fewer and larger input files, and write .h5, which all ranks write at once.",
    )


def _longest_phase(run: Figures, length: float) -> Finding:
    """Describes the phase that took the ranks longest, on average."""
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
    share = f"{min(seconds / length, 1):.0%} of the run's {show_seconds(length)}"
    text = f"{doing} set the pace: it took {share}{detail}."
    return Finding(cause, seconds, text, advice)


_READING = "Keep the input on a faster disk, or in a binary form (mpimr run convert)."
_WRITING = "Write to a faster disk, as .h5 or .npy, or with a narrower --dtype."
_SHUFFLING = "Send less, with a combiner or sorted input, or check the network with mpimr doctor."
