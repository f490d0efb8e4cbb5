"""What an output holds."""

import os
from typing import Literal

from mpimr._arrays.form import ArrayForm
from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.types import Field, are_documents
from mpimr._output.target import OutputName
from mpimr._storage.access import open_input
from mpimr._storage.streams import TextFile

Content = Literal["matrix", "table", "folder"]  # what a job writes


@quick_dataclass
class Written(Value):
    """What an output holds: a matrix, or a table of these columns, or neither."""

    matrix: ArrayForm | None = None
    columns: dict[str, Field] | None = None
    # What text does not say of itself.
    guarded: bool = False  # whether formulas have been given an apostrophe
    optional: tuple[str, ...] = ()  # the columns in which empty text is a missing value

    @property
    def has_documents(self) -> bool:
        return bool(self.columns and are_documents(self.columns, self.columns.values()))


def written_file(path: str) -> TextFile:
    codec = OutputName.of(path).codec  # by its name, as a line of bytes may start like any archive
    with open_input(path) as file:
        return TextFile(path, file.seek(0, os.SEEK_END), codec=codec and codec.name)
