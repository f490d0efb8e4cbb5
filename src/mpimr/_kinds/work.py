"""What a job becomes once its options are known."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from mpimr._base.types import Field
from mpimr._engine.context import Context
from mpimr._io.matrix_sink import Form
from mpimr._io.output import Output

Inputs = Sequence[Sequence[str]]  # the files of each input that the user named


@dataclass(frozen=True)
class Written:
    """What an output holds: a matrix, or a table of these columns."""

    matrix: Form | None = None
    columns: dict[str, Field] | None = None


class Work(ABC):
    formats: Sequence[str]  # that the output may have; none for a folder

    def open_output(self, path: str, context: Context) -> Output:
        return Output(path, context)

    @abstractmethod
    def run(self, inputs: Inputs, output: Output, context: Context) -> Written:
        """Executes stages until the output is complete. Collective."""
