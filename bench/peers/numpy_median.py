"""The median of a .npy file with NumPy. Arguments: ARRAY OUTPUT"""

import sys
from pathlib import Path

import numpy as np

source, output = sys.argv[1:]

Path(output).write_text(f"0\t{np.median(np.load(source))}\n")
