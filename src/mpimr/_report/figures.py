"""A run's figures as plain data: what --stats writes, and what the report shows."""

import math
import os
import time
from collections import defaultdict
from dataclasses import fields
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._base.boxes import ceil_div
from mpimr._base.settings import Engine, Request
from mpimr._base.types import Field
from mpimr._base.urls import censored
from mpimr._engine.trace import PEERS, PHASES, RankStats, Step, add_counters, group_size
from mpimr._output.written import Written
from mpimr._report.summary import Summary
from mpimr._version import __version__

Figures = dict[str, Any]


def describe(request: Request, engine: Engine, state: str, steps: list[Step]) -> Figures:
    """The figures of the request and of its progress."""
    now, origin = time.monotonic(), steps[0].began
    started = datetime.now().astimezone() - timedelta(seconds=now - request.started)
    ends = [step.began for step in steps[1:]] + [now]
    return {
        "version": __version__,
        "job": request.job,
        "inputs": request.inputs,
        "output": request.output,
        "options": {name: _plain(censored(value)) for name, value in request.options.items()},
        "engine": {
            field.name: _plain(value)
            for field in fields(engine)
            if (value := getattr(engine, field.name)) != field.default
        },
        "state": state,
        "error": None,
        "result": None,
        "started": started.isoformat(timespec="seconds"),
        "seconds": now - request.started,
        "steps": [
            {
                "name": s.name,
                "abandoned": s.abandoned,
                "start": s.began - origin,
                "end": end - origin,
            }
            for s, end in [*zip(steps, ends, strict=True)][len(steps) > 1 :]
        ],
        "progress": 1.0 if state == "finished" else steps[-1].fraction,
        "seconds_left": steps[-1].seconds_left if state == "running" else None,
    }


def measure(
    ranks: list[RankStats], hosts: list[str], summary: Summary | None, seconds: float
) -> Figures:
    """The figures of the ranks' work. The counters come from the summary once there is one."""
    members: defaultdict[str, list[RankStats]] = defaultdict(list)
    for host, stats in zip(hosts, ranks, strict=True):
        members[host].append(stats)
    whole = _totals(ranks)
    if summary:
        counters, own = summary.counters, summary.user_counters
    else:
        counters = add_counters([stats.counters for stats in ranks])
        own = add_counters([stats.user_counters for stats in ranks])
    heaviest = max(range(len(ranks)), key=lambda rank: ranks[rank].heaviest)
    records, key, share = ranks[heaviest].heaviest
    hot = {"key": key, "records": records, "share": share, "rank": heaviest}
    return {
        "ranks": len(ranks),
        "phases": {p: max(stats.phases.get(p, 0) for stats in ranks) for p in PHASES},
        "counters": {n: int(v) for n, v in counters.items()} | own,
        "job_counters": sorted(own),
        "jobs": [step._asdict() for step in summary.steps] if summary else [],
        "notes": summary.all_notes() if summary else [],
        "total_phases": whole["phases"],
        "input_bytes": whole["input_bytes"],
        "bytes_per_second": whole["input_bytes"] / seconds,
        "work_seconds": whole["work_seconds"],
        "wait_seconds": whole["phases"]["wait"],
        "efficiency": whole["efficiency"],
        "by_rank": [
            {"rank": rank, "host": host} | _totals([stats])
            for rank, (host, stats) in enumerate(zip(hosts, ranks, strict=True))
        ],
        "by_host": [
            {"host": host, "ranks": len(here), "cores": max(stats.cores for stats in here)}
            | _totals(here)
            for host, here in members.items()
        ],
        "traffic": _traffic(ranks),
        "heaviest_key": hot if records else None,
    }


def describe_result(written: Written) -> Figures | None:
    """What the output holds. A file of text cannot be read back without it."""
    if form := written.matrix:
        return {"shape": [*map(int, form.shape)], "dtype": form.dtype.name}
    if not written.columns:
        return None
    columns = {name: field._asdict() for name, field in written.columns.items()}
    return {"columns": columns, "guarded": written.guarded, "optional": written.optional}


def written_from(result: Figures) -> Written:
    """The reverse of `describe_result`."""
    if "shape" in result:
        return Written(ArrayForm(tuple(result["shape"]), np.dtype(result["dtype"])))
    columns = {
        name: Field(**field | {"shape": tuple(field["shape"])})
        for name, field in result["columns"].items()
    }
    return Written(None, columns, result["guarded"], tuple(result["optional"]))


def _totals(ranks: list[RankStats]) -> Figures:
    phases = dict.fromkeys(PHASES, 0.0)
    for stats in ranks:
        for name, seconds in stats.phases.items():
            phases[name] += max(seconds, 0)
    counters = add_counters(stats.counters for stats in ranks)
    total, splits = sum(phases.values()), sum(stats.splits for stats in ranks)
    return {
        "phases": phases,
        "work_seconds": total - phases["wait"],
        "efficiency": 1 - phases["wait"] / total if total else None,
        "splits": splits,
        "input_bytes": sum(stats.mapped_bytes for stats in ranks),
        "shuffled_bytes": int(counters["shuffled_bytes"]),
        "received_bytes": sum(stats.received_bytes for stats in ranks),
        "spilled_bytes": int(counters["spilled_bytes"]),
        "mean_split_seconds": sum(s.split_seconds for s in ranks) / splits if splits else None,
        "slowest_split_seconds": max(s.slowest_split for s in ranks) if splits else None,
        "cpu_seconds": sum(stats.cpu_seconds for stats in ranks),
        "peak_memory": sum(stats.peak_memory for stats in ranks),
    }


def _traffic(ranks: list[RankStats]) -> Figures:
    size = group_size(len(ranks), PEERS)
    sent = np.zeros((ceil_div(len(ranks), size),) * 2, np.int64)
    for rank, stats in enumerate(ranks):
        sent[rank // size] += stats.sent or 0
    return {"ranks_per_group": size, "bytes": sent.tolist()}


def _plain(value: Any) -> Any:
    """Converts an option for JSON. A large one, such as a table of weights, is cut short."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple) and len(value) <= 64:
        return [*map(_plain, value)]
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return (os.fsdecode(value) if isinstance(value, os.PathLike) else str(value))[:1024]
