"""Dense text to .npy with Polars. Arguments: TEXT TYPE OUTPUT"""

import sys

import numpy as np
import polars as pl

source, value_type, output = sys.argv[1:]

with open(source) as file:
    width = len(file.readline().split())
schema = {str(column): getattr(pl, value_type) for column in range(width)}
np.save(output, pl.read_csv(source, has_header=False, separator=" ", schema=schema).to_numpy())
