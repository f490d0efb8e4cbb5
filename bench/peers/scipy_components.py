"""Connected components with SciPy, of nodes that are small integers. Arguments: EDGES OUTPUT"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import coo_array, csgraph

source, target = (column.to_numpy() for column in pq.read_table(sys.argv[1]).columns)
count = max(source.max(), target.max()) + 1
graph = coo_array((np.ones(len(source), bool), (source, target)), (count, count))
labels = csgraph.connected_components(graph, directed=False)[1]
least, is_node = np.full(count, count), np.zeros(count, bool)
np.minimum.at(least, labels, np.arange(count))
is_node[source] = is_node[target] = True
nodes = np.flatnonzero(is_node)
pq.write_table(pa.table({"node": nodes, "component": least[labels[nodes]]}), sys.argv[2])
