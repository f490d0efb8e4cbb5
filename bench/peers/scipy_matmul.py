"""A sparse matrix times an array with SciPy. Arguments: LEFT RIGHT OUTPUT"""

import sys

import numpy as np
from scipy import sparse

left, right, output = sys.argv[1:]
np.save(output, sparse.load_npz(left) @ np.load(right))
