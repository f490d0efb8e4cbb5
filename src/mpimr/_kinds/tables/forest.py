"""Union-find over nodes of any type, within the budget of the job that is running."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, concatenate, mask_of, widened, with_mask
from mpimr._engine.numbering import Numbering, pack_keys
from mpimr._ext.codec import unpack
from mpimr._ext.combine import grown
from mpimr._ext.records import hashes
from mpimr._ext.text import Text
from mpimr._ext.union_find import flatten, least_texts, unite
from mpimr._kinds.tables.running import now
from mpimr._kinds.tables.schema import Mistyped


class Forest:
    def __init__(self) -> None:
        assert now.context
        self._budget = copy(now.context.budget)
        self._room = self._budget.table = self._budget.total // 2
        self.clear()

    def clear(self) -> None:
        self._nodes = Numbering(self._budget, min(self._room // 256, 1 << 21))
        self._parents = np.empty(0, np.int32)

    @property
    def is_full(self) -> bool:
        count = self._nodes.count
        return count > 64 and (self._nodes.nbytes + 4 * count > self._room or count > 1 << 30)

    def add(self, sources: Column, targets: Column) -> tuple[Array, Array]:
        """Returns the places of the edges that joined two trees, and of new nodes' loops."""
        ends, before = [*map(_nodes, (sources, targets))], self._nodes.count
        self._field, other = map(Field.of, ends)
        is_node = other.kind in ("int", "uint64", "text", "bytes") and not other.shape
        if other != self._field or not is_node:
            raise Error(
                f"nodes must all be integers or all be strings, but the columns hold {self._field} "
                f"and {other}. --text reads the nodes of a CSV file as strings"
            )
        first, second = (self._nodes.number([column], len(column)) for column in ends)
        self._parents = grown(self._parents, before, count := self._nodes.count)
        self._parents[before:count] = np.arange(before, count)
        loops = np.flatnonzero((first == second) & (first >= before))
        return unite(self._parents, first, second), loops

    def least_nodes(self) -> Iterator[tuple[Column, Column]]:
        """Each node with the least of its tree, in batches."""
        count, step = self._nodes.count, self._budget.chunk // 4
        if not count:
            return
        starts, roots = range(0, count, step), self._parents[:count]
        nodes = concatenate(
            [unpack(self._nodes.keys(at, at + step), [self._field])[0] for at in starts]
        )
        self.clear()
        flatten(roots)
        if isinstance(nodes, Text):
            least = nodes[least_texts(roots, nodes)]
        else:
            np.minimum.at(least := nodes.copy(), roots, nodes)
        for at in starts:
            yield nodes[at : at + step], least[roots[at : at + step]]


def _nodes(column: Column) -> Column:
    if mask_of(column) is not None:
        raise Mistyped("an edge lacks one of its nodes")
    if isinstance(column, np.ndarray) and column.dtype.kind in "TO":  # as a result gives text
        return Text.of(column.tolist(), column.dtype.kind == "T")
    return widened(with_mask(column, None))


def priorities(nodes: Column, seed: int) -> Array:
    """A random number for each node, which is the same on every rank."""
    return hashes(pack_keys([nodes], len(nodes)), seed)
