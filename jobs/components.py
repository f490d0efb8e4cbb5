"""Union-find, if the nodes fit in memory. If not, the graph is contracted until they do.

In a contraction each node joins the group of its neighbour with the least random number, and the
groups are the nodes of a smaller graph. A quarter of the nodes or more can be expected to go.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

import mpimr as mr
from mpimr._kinds.tables.forest import Forest, priorities

Pairs = Iterator[tuple[Any, Any]]
EDGES, LABELS = ["source", "target"], ["node", "label"]


@mr.steps
def components(
    *edges: str,
    output: str,
    text: Annotated[bool, "read the nodes of CSV as strings, so 007 is not 7"] = False,
) -> None:
    """The connected components of a table of edges. Each is named by its least node."""
    labels = _labels(mr.run(_spanning_text if text else _spanning, *edges, loops=True), 0)
    mr.run(_components, labels, output=output)


def _labels(edges: mr.Result, level: int) -> mr.Result:
    """Labels each node with one node of its component. At level 0, that is the least one."""
    labels = mr.run(_union_find, [0], edges=edges)
    if _rows(labels) or not _rows(edges):
        return labels
    groups = mr.run(_groups, edges, seed=level)
    for _ in EDGES:
        edges = mr.run(_renamed, edges, groups)
    edges = mr.run(_spanning, edges, loops=False)
    labels = mr.run(_inherited, mr.run(_members, groups, _labels(edges, level + 1)))
    return labels if level else mr.run(_relabelled, labels, mr.run(_least, labels))


def _rows(result: mr.Result) -> int:
    return result.counters.get("output_rows", 0)


@mr.job(batch=True, sort=False, columns=EDGES, setup={"forest": Forest})
def _spanning(source: Any, target: Any, *, forest: Any, loops: bool) -> Pairs:
    """Leaves out the edges whose ends this rank knows to be connected."""
    if forest.is_full:
        forest.clear()
    for places in forest.add(source, target)[: 1 + loops]:
        yield source[places], target[places]


@mr.job(
    input=mr.csv(source=str, target=str),
    batch=True,
    sort=False,
    columns=EDGES,
    setup={"forest": Forest},
)
def _spanning_text(source: Any, target: Any, *, forest: Any, loops: bool) -> Pairs:
    return _spanning(source, target, forest=forest, loops=loops)


@mr.job(batch=True, sort=False, columns=LABELS)
def _union_find(task: Any, *, edges: Any) -> Pairs:
    """Yields nothing if the nodes do not fit."""
    forest = Forest()
    for batch in edges.batches():
        forest.add(*batch.values())
        if forest.is_full:
            return
    yield from forest.least_nodes()


@mr.job(batch=True, reduce=mr.min, sort=False, columns=["node", "priority", "group"])
def _groups(source: Any, target: Any, *, seed: int) -> Pairs:
    for node, neighbour in (source, target), (target, source), (source, source), (target, target):
        yield node, (priorities(neighbour, seed), neighbour)


@mr.job(batch=True, reduce=mr.join(), sort=False, columns=["node", *EDGES])
def _renamed(source: Any, target: Any) -> Pairs:
    """Puts the source's group in its place, and turns the edge round."""
    yield source, target


@_renamed.also(batch=True)
def _by_node(node: Any, group: Any) -> Pairs:
    yield node, group


@mr.job(batch=True, reduce=mr.join("left"), sort=False, columns=["group", *LABELS])
def _members(node: Any, group: Any) -> Pairs:
    yield group, node


@_members.also(batch=True)
def _of_groups(node: Any, label: Any) -> Pairs:
    yield node, label


@mr.job(batch=True, sort=False, columns=LABELS)
def _inherited(group: Any, node: Any, label: Any) -> Pairs:
    """A group with no label has no neighbour, and so is a whole component."""
    is_whole = np.zeros(len(node), bool) | (
        False if getattr(label, "mask", None) is None else label.mask
    )
    yield node[is_whole], group[is_whole]
    yield node[~is_whole], label[~is_whole]


@mr.job(batch=True, reduce=mr.min, sort=False, columns=["label", "least"])
def _least(node: Any, label: Any) -> Pairs:
    yield label, node


@mr.job(batch=True, reduce=mr.join(), sort=False, columns=["older", *LABELS])
def _relabelled(node: Any, label: Any) -> Pairs:
    yield label, node


@_relabelled.also(batch=True)
def _by_label(label: Any, least: Any) -> Pairs:
    yield label, least


@mr.job(batch=True, columns=["node", "component"])
def _components(node: Any, label: Any) -> Pairs:
    yield node, label
