"""A loop of joins. The links are moved at most once, and stay in memory from round to round.

mpimr run -n 4 mpimr.jobs.examples.pagerank:pagerank edges.txt --rounds 10 -o ranks.csv
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

import mpimr as mr

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Pairs = Iterator[tuple[Any, Any]]
DAMPING = 0.85


@mr.job(batch=True, sort=False, columns=["source", "target"])
def _edges(source: Ints, target: Ints) -> Pairs:
    """Two columns of any names, or these two among more."""
    yield _nodes(source), _nodes(target)


def _nodes(column: Any) -> Ints:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iu" and not np.ma.is_masked(column):
        return column
    for value in column.tolist():  # one bad field gives its whole column another type
        if not re.fullmatch(r"-?\d{1,15}(\.0)?", str(value)):
            raise mr.Error(f"each edge must be two integers, but one has {value!r}")
    return np.array([*map(float, column.tolist())], np.int64)


@mr.job(batch=True, reduce=mr.sum, columns=["node", "degree"])
def _degrees(source: Ints, target: Ints) -> Pairs:
    yield source, 1
    yield target, 0


@mr.job(batch=True, reduce=mr.join(), sort=False, columns=["source", "target", "degree"])
def _links(source: Ints, target: Ints) -> Pairs:
    yield source, target


@_links.also(batch=True)
def _by_node(node: Ints, degree: Ints) -> Pairs:
    yield node, degree


@mr.job(batch=True, sort=False, columns=["node", "inflow"])
def _no_inflow(node: Ints, degree: Ints) -> Pairs:
    yield node, 0.0


@mr.job(batch=True, reduce=mr.join(), sort=False, columns=["source", "target", "degree", "rank"])
def _flows(source: Ints, target: Ints, degree: Ints) -> Pairs:
    yield source, (target, degree)


@_flows.also(batch=True)
def _rank_by_node(node: Ints, inflow: Floats, *, share: float) -> Pairs:
    yield node, inflow + share


@mr.job(batch=True, reduce=mr.sum, columns=["node", "inflow"])
def _inflows(source: Ints, target: Ints, degree: Ints, rank: Floats) -> Pairs:
    yield target, DAMPING * rank / degree


@_inflows.also(batch=True)
def _every_node(node: Ints, degree: Ints) -> Pairs:
    yield node, 0.0


@mr.job(batch=True, reduce=mr.sum, columns=["total"])
def _total(node: Ints, inflow: Floats) -> Pairs:
    yield None, inflow.sum()


@mr.job(batch=True, columns=["node", "rank"])
def _ranks(node: Ints, inflow: Floats, *, share: float) -> Pairs:
    yield node, inflow + share


@mr.steps
def pagerank(
    *edges: str, output: str, rounds: Annotated[int, "how often the ranks are passed on"] = 10
) -> None:
    """The PageRank of each node, from a table of edges: a source and a target, both integers."""
    if rounds < 1:
        raise mr.UsageError("--rounds must be at least 1")
    pairs = mr.run(_edges, *edges)
    nodes = mr.run(_degrees, pairs)
    if not (count := nodes.counters.get("output_rows")):
        raise mr.Error("the input has no edges")
    links = mr.run(_links, pairs, nodes)
    del pairs

    # A node's rank is its inflow, and an equal share of all that follows no link.
    inflows, share = mr.run(_no_inflow, nodes), 1 / count
    for _ in range(rounds):
        inflows = mr.run(_inflows, mr.run(_flows, links, inflows, share=share), nodes)
        share = (1 - float(mr.run(_total, inflows).read()["total"][0])) / count
    mr.run(_ranks, inflows, share=share, output=output)
