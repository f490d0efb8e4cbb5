"""The largest of each whole cube of cells with SciPy. Arguments: VOLUME SIDE OUTPUT"""

import sys

import numpy as np
from scipy.ndimage import maximum_filter

source, side, output = sys.argv[1:]
inner = slice(int(side) // 2, -(int(side) // 2))
np.save(output, maximum_filter(np.load(source), int(side))[inner, inner, inner])
