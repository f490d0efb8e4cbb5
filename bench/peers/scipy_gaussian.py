"""A binomial filter with SciPy, an axis at a time. Arguments: IMAGE SIDE OUTPUT"""

import math
import sys

import numpy as np
from scipy.ndimage import correlate1d

source, side, output = sys.argv[1:]
weights = [math.comb(int(side) - 1, i) / 2 ** (int(side) - 1) for i in range(int(side))]

image = np.load(source)
for axis in (0, 1):
    correlate1d(image, weights, axis, output=image, mode="constant")
np.save(output, image)
