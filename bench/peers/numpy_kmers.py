"""Counts the 21-mers of reads of one length with NumPy. Arguments: FASTQ OUTPUT"""

import sys
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def encode(bases: np.ndarray) -> np.ndarray:
    """The 21-mers of each row, at two bits a base. Their length doubles at each step."""
    ones = bases >> 1 & 3
    twos = ones[:, :-1] << 2 | ones[:, 1:]
    fours = twos[:, :-2] << 4 | twos[:, 2:]
    eights = fours[:, :-4].astype(np.uint16) << 8 | fours[:, 4:]
    sixteens = eights[:, :-8].astype(np.uint32) << 16 | eights[:, 8:]
    fives = fours[:, 16:-1].astype(np.uint16) << 2 | ones[:, 20:]
    return (sixteens[:, :-5].astype(np.int64) << 10 | fives).reshape(-1)


source, output = sys.argv[1:]
with open(source, "rb") as file:
    reads = [line[:-1] for line in islice(file, 1, None, 4)]
bases = np.frombuffer(b"".join(reads), np.uint8).reshape(len(reads), -1)
kmers, counts = np.unique(encode(bases), return_counts=True)
pq.write_table(pa.table({"kmer": kmers, "count": counts}), output)
