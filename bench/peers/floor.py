"""The floor under any job: start the ranks and read the bytes. Arguments: FILE-or-FOLDER ..."""

import os
import sys

from mpi4py import MPI

rank, ranks = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
buffer = bytearray(256 * 1024)  # reused and small enough to stay in the cache

paths = []
for path in sys.argv[1:]:
    inside = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    paths += inside if os.path.isdir(path) else [path]

for path in paths:
    size = os.path.getsize(path)
    start, stop = size * rank // ranks, size * (rank + 1) // ranks
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        for _ in range(start, stop, len(buffer)):
            file.readinto(buffer)
