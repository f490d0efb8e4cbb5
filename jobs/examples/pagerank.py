"""A loop of joins. The links are moved at most once, and stay in memory from round to round.

mpimr run -n 4 mpimr.jobs.examples.pagerank:pagerank edges.txt --rounds 10 -o ranks.csv
"""

from collections.abc import Iterator
from typing import Any

import mpimr as mr

Pairs = Iterator[tuple[Any, Any]]
DAMPING = 0.85


@mr.job(batch=True, sort=False, columns=["source", "target"])
def _edges(source: Any, target: Any) -> Pairs:
    yield source, target


@mr.job(batch=True, reduce=mr.sum, columns=["node", "degree", "inflow"])
def _nodes(source: Any, target: Any) -> Pairs:
    yield source, (1, 0.0)
    yield target, (0, 0.0)


@mr.job(batch=True, reduce=mr.join(), sort=False, columns=["source", "target", "degree"])
def _links(source: Any, target: Any) -> Pairs:
    yield source, target


@_links.also(batch=True)
def _by_node(node: Any, degree: Any) -> Pairs:
    yield node, degree


@mr.job(batch=True, reduce=mr.join(), sort=False, columns=["source", "target", "degree", "rank"])
def _flows(source: Any, target: Any, degree: Any) -> Pairs:
    yield source, (target, degree)


@_flows.also(batch=True)
def _rank_by_node(node: Any, inflow: Any, *, share: float) -> Pairs:
    yield node, inflow + share


@mr.job(batch=True, reduce=mr.sum, columns=["node", "inflow"])
def _inflows(source: Any, target: Any, degree: Any, rank: Any) -> Pairs:
    yield target, DAMPING * rank / degree


@_inflows.also(batch=True)
def _every_node(node: Any, degree: Any) -> Pairs:
    yield node, 0.0


@mr.job(batch=True, reduce=mr.sum, columns=["total"])
def _total(node: Any, inflow: Any) -> Pairs:
    yield None, inflow.sum()


@mr.job(batch=True, columns=["node", "rank"])
def _ranks(node: Any, inflow: Any, *, share: float) -> Pairs:
    yield node, inflow + share


@mr.steps
def pagerank(*edges: str, output: str, rounds: int = 10) -> None:
    """The PageRank of each node, from a table of edges: a source and a target."""
    if rounds < 1:
        raise mr.UsageError("--rounds must be at least 1")
    pairs = mr.run(_edges, *edges)
    nodes = inflows = mr.run(_nodes, pairs)
    if not (count := nodes.counters.get("output_rows")):
        raise mr.Error("the input has no edges")
    links = mr.run(_links, pairs, nodes)
    del pairs
    share = 1 / count  # a node's rank is its inflow, and this share of all that follows no link
    for _ in range(rounds):
        inflows = mr.run(_inflows, mr.run(_flows, links, inflows, share=share), nodes)
        share = (1 - float(mr.run(_total, inflows).read()["total"][0])) / count
    mr.run(_ranks, inflows, share=share, output=output)
