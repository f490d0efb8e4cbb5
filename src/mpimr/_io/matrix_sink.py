"""Writes a matrix, whose blocks come from any rank in any order."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, DType
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._ext.render import render
from mpimr._io.formats import hdf5, tiff
from mpimr._io.output import Output, Pieces
from mpimr._io.placement import Placement

FORMATS = ("h5", "npy", "csv", "tsv", "txt", "tif")


@dataclass(frozen=True)
class Form:
    """All that there is to know of a matrix, or a stack of them, but its values."""

    shape: tuple[int, ...]
    dtype: DType
    nodata: bool = False  # whether some cells may have none; in a result, those are NaN
    place: Placement | None = None  # on a map

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{show_shape(self.shape)} {self.dtype}"


def fit(values: Array, dtype: DType) -> Array:
    """The values as `dtype`. Floats may be rounded to a narrower float, but nothing else lost."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if np.can_cast(values.dtype, dtype) and (values.itemsize < 8 or dtype.kind != "f"):
            return cast
        if values.dtype.kind == dtype.kind == "f":
            lost = np.isinf(cast) & ~np.isinf(values)
        else:
            lost = (cast.astype(values.dtype) != values) | (cast != values)
    if lost.any():
        raise Error(f"the result's value {values[lost][0]} does not fit {dtype}; see --dtype")
    return cast


class MatrixSink(ABC):
    @abstractmethod
    def write(self, row: int, col: int, block: Array) -> None:
        """Takes a block that is shaped (channels, rows, cols)."""

    @abstractmethod
    def complete(self) -> None:
        """Collective."""

    def flush(self) -> None:  # noqa: B027
        """A promise that later blocks are all below those so far. Collective."""


def open_matrix_sink(output: Output, form: Form, context: Context) -> MatrixSink:
    """Collective."""
    if output.format in ("h5", "npy"):
        return _BinarySink(output, form)
    if output.format == "tif":
        return _TiffSink(output, form)
    return _TextSink(output, form, context)


class _BinarySink(MatrixSink):
    def __init__(self, output: Output, form: Form) -> None:
        self._output, self._form = output, form
        self._offset = output.create_fixed(
            form.size, self._h5 if output.format == "h5" else self._npy
        )

    def _h5(self, path: str) -> int:
        with hdf5.open_file(path, "w") as file:
            offset = hdf5.allocate(file, "result", self._form.shape, self._form.dtype)
            if self._form.nodata and self._form.dtype.kind == "f":
                file["result"].attrs["_FillValue"] = self._form.dtype.type(np.nan)
            return offset

    def _npy(self, path: str) -> int:
        header = {"descr": self._form.dtype.str, "fortran_order": False, "shape": self._form.shape}
        with open(path, "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            return file.tell()

    def write(self, row: int, col: int, block: Array) -> None:
        height, width = self._form.shape[-2:]
        for channel, plane in enumerate(fit(block, self._form.dtype)):
            for line, values in enumerate([plane] if plane.shape[1] == width else plane):
                cell = (channel * height + row + line) * width + col
                self._output.write(self._offset + cell * values.itemsize, values)

    def complete(self) -> None:
        self._output.complete(self._form.size)


class _TiffSink(_BinarySink):
    """The ranks write a .npy, which rank 0 then copies."""

    def __init__(self, output: Output, form: Form) -> None:
        tiff.library()
        super().__init__(output, form)

    def complete(self) -> None:
        copy = partial(tiff.write, nodata=self._form.nodata, place=self._form.place)
        self._output.complete(self._form.size, lambda: self._output.convert(copy))


class _TextSink(MatrixSink):
    """A .csv or .tsv has a line for each cell, and a .txt a line for each row."""

    def __init__(self, output: Output, form: Form, context: Context) -> None:
        if len(form.shape) > 2:
            raise UsageError(f"{output.path}: a stack of matrices is written as .h5 or .npy")
        self._form, self._pieces = form, Pieces(output, context)
        self._separator = {"csv": b",", "tsv": b"\t"}.get(output.format or "")
        if not self._separator and form.shape[1] in (2, 3, 4) and context.world.rank == 0:
            # Or it would be read back as cells.
            self._pieces.add((-1,), np.frombuffer(b"# dense\n", np.uint8))

    def write(self, row: int, col: int, block: Array) -> None:
        plane, width = fit(block[0], self._form.dtype), self._form.shape[1]
        step = max((1 << 16) // width, 1) if plane.shape[1] == width else 1
        for top in range(0, len(plane), step):
            values = plane[top : top + step]
            if self._separator:
                rows, cols = np.indices(values.shape).reshape(2, -1)
                text, _ = render([rows + row + top, cols + col, values.ravel()], self._separator)
            else:
                text, _ = render([values], b" ")
                text[-1] = ord("\n" if col + values.shape[1] == width else " ")
            self._pieces.add((row + top, col), text)

    def flush(self) -> None:
        self._pieces.flush()

    def complete(self) -> None:
        self._pieces.complete()
