"""A Gaussian with SciPy, in memory. Arguments: VOLUME OUTPUT"""

import sys

import numpy as np
from scipy.ndimage import gaussian_filter

np.save(sys.argv[2], gaussian_filter(np.load(sys.argv[1]), 2))
