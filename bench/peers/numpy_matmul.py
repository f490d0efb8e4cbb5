"""A product of .npy files or of dense text with NumPy. Arguments: LEFT RIGHT OUTPUT"""

import sys

import numpy as np

left, right, output = sys.argv[1:]
load = np.load if left.endswith(".npy") else np.loadtxt

np.save(output, load(left) @ load(right))
