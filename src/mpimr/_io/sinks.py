"""A sink writes a result in one format. Its parts come from any rank, in any order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from mpimr._base.types import Array, Column, Field
from mpimr._io.form import Form, fit
from mpimr._io.output import Order, Output


class MatrixSink(ABC):
    @abstractmethod
    def write(self, row: int, col: int, block: Array) -> None:
        """Takes a block that is shaped (channels, rows, cols)."""

    @abstractmethod
    def complete(self) -> None:
        """Collective."""

    def flush(self) -> None:  # noqa: B027
        """Says that all later blocks lie below those written so far. Collective."""


class TableSink(ABC):
    @abstractmethod
    def add(self, order: Order, columns: list[Column]) -> None:
        """Takes a copy of some rows. Those of equal `order` stay in the order of their adding."""

    @abstractmethod
    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        """Collective."""


class RawSink(MatrixSink):
    """Writes the values end to end, row by row, after a header.

    On rank 0, `lay_out` makes the file and returns the offset of the values. `convert`, if given,
    then makes the final file of that one, for a format that ranks cannot write in parallel.
    """

    def __init__(
        self,
        output: Output,
        form: Form,
        lay_out: Callable[[str], int],
        convert: Callable[[str, str], object] | None = None,
    ) -> None:
        self._output, self._form, self._convert = output, form, convert
        self._offset = output.create_fixed(form.size, lay_out)

    def write(self, row: int, col: int, block: Array) -> None:
        height, width = self._form.shape[-2:]
        for channel, plane in enumerate(fit(block, self._form.dtype)):
            for line, values in enumerate([plane] if plane.shape[1] == width else plane):
                cell = (channel * height + row + line) * width + col
                self._output.write(self._offset + cell * values.itemsize, values)

    def complete(self) -> None:
        self._output.complete(self._form.size, self._convert)
