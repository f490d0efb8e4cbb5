"""Dense text to .npy with NumPy. Arguments: TEXT DTYPE OUTPUT"""

import sys

import numpy as np

source, dtype, output = sys.argv[1:]

np.save(output, np.loadtxt(source, dtype=dtype))
