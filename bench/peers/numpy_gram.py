"""The Gram matrix with NumPy, in memory. Arguments: MATRIX OUTPUT"""

import sys

import numpy as np

x = np.load(sys.argv[1])
np.save(sys.argv[2], (x.T @ x)[None])
