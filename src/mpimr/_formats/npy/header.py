"""The header of a .npy file."""

from typing import Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._base.types import DType, Shape


def read_header(file: Any) -> tuple[Shape, bool, DType]:
    """The shape, whether the values go column by column, and their type."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def write_header(form: ArrayForm, path: str) -> int:
    """Makes the file, and returns the offset of its values."""
    header = {"descr": form.dtype.str, "fortran_order": False, "shape": form.shape}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        return file.tell()
