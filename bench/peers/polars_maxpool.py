"""Max pooling with Polars and NumPy. Arguments: CELLS TYPE WINDOW STRIDE OUTPUT"""

import sys

import h5py
import numpy as np
import polars as pl

source, value_type, window, stride, output = sys.argv[1:]
window, stride = int(window), int(stride)


def pool_rows(matrix: np.ndarray) -> np.ndarray:
    span = len(matrix) - window + 1
    best = matrix[:span:stride].copy(order="K")
    for offset in range(1, window):
        np.maximum(best, matrix[offset : offset + span : stride], out=best)
    return best


schema = {"row": pl.Int32, "col": pl.Int32, "value": getattr(pl, value_type)}
cells = pl.read_csv(source, has_header=False, schema=schema)
row, col, value = (column.to_numpy() for column in cells)
matrix = np.zeros((row.max() + 1, col.max() + 1), value.dtype)
matrix[row, col] = value

with h5py.File(output, "w") as file:
    file["result"] = pool_rows(pool_rows(matrix).T).T
