"""What an output holds."""

from typing import Literal

from mpimr._arrays.form import Form
from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.types import Field

Content = Literal["matrix", "table", "folder"]  # what a job writes


@quick_dataclass
class Written(Value):
    """What an output holds: a matrix, or a table of these columns, or neither."""

    matrix: Form | None = None
    columns: dict[str, Field] | None = None
    # What text does not say of itself.
    guarded: bool = False  # whether formulas have been given an apostrophe
    optional: tuple[str, ...] = ()  # the columns in which empty text is a missing value
