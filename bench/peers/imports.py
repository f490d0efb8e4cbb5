"""What any program on these libraries pays before it does anything."""

import h5py  # noqa: F401
import numpy  # noqa: F401
from mpi4py import MPI  # noqa: F401
