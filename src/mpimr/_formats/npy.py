"""NumPy's .npy files."""

from functools import partial
from typing import Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.source import ArraySource
from mpimr._arrays.stored import RawArray
from mpimr._base.errors import Error
from mpimr._base.types import DType, Shape
from mpimr._formats.format import Format, RawSink
from mpimr._storage.access import open_input


def read_header(file: Any) -> tuple[Shape, bool, DType]:
    """The shape, whether the values go column by column, and their type."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def open_npy(path: str) -> ArraySource:
    with open_input(path) as file:
        try:
            shape, by_column, dtype = read_header(file)
        except ValueError as error:
            raise Error(f"{path} is not a sound .npy file: {error}") from error
        return RawArray(path, file.tell(), shape, dtype, by_column)


def write_header(form: ArrayForm, path: str) -> int:
    """Makes the file, and returns the offset of its values."""
    header = {"descr": form.dtype.str, "fortran_order": False, "shape": form.shape}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        return file.tell()


FORMAT = Format(
    name="npy",
    read=lambda path, hints: open_npy(path),
    suffixes=(".npy",),
    matrix_sink=lambda output, form, context: RawSink(output, form, partial(write_header, form)),
)
