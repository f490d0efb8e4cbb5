"""The answer of the skewed join, with NumPy. Arguments: ARRAY OUTPUT"""

import sys

import numpy as np

source, output = sys.argv[1:]

array = np.load(source)
sums = (array[:, 1::2] - array[:, :1]).sum(axis=1)
sums[0] += (array[:, ::2] - array[0, 0]).sum()
np.savetxt(output, np.c_[np.arange(len(sums)), sums], "%d", "\t")
