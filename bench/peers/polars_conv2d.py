"""Filtering with Polars and NumPy. Arguments: CELLS TYPE KERNEL STRIDE OUTPUT"""

import sys

import h5py
import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

source, value_type, kernel_file, stride, output = sys.argv[1:]
stride = int(stride)


def read_matrix(path: str) -> np.ndarray:
    schema = {"row": pl.Int32, "col": pl.Int32, "value": getattr(pl, value_type)}
    cells = pl.read_csv(path, has_header=False, schema=schema)
    row, col, value = (column.to_numpy() for column in cells)
    matrix = np.zeros((row.max() + 1, col.max() + 1), value.dtype)
    matrix[row, col] = value
    return matrix


kernel = read_matrix(kernel_file)
windows = sliding_window_view(read_matrix(source), kernel.shape)[::stride, ::stride]

with h5py.File(output, "w") as file:
    file["result"] = np.einsum("ijkl,kl->ij", windows, kernel)
