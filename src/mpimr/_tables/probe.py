"""One file of a table, as far as it is known before its records are read."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from mpimr._base.options import Parameters
from mpimr._base.reading import Reading
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._tables.declared import Wanted
from mpimr._tables.names import place_names

if TYPE_CHECKING:
    from mpimr._storage.streams import TextFile


class Query(NamedTuple):
    """What a job asks of the files of a table."""

    options: Reading
    wanted: Wanted = {}  # noqa: RUF012
    parameters: Parameters = Parameters()  # of the mapper
    is_csv: bool = False  # whether the job says so. Declared columns may then go by position


class Probe(ABC):
    path: str
    names: Sequence[str]  # of its columns. An empty file has none
    nested: Sequence[str] = ()  # the fields inside columns, such as user.id
    is_keyed = False  # whether each record names its own columns, and so may lack some
    is_matrix = False  # whether the file turns out to be one, and no table
    may_have_more = False  # whether later records may bring other columns
    advice = "`mpimr info` shows a declaration that fits"  # for a job that names one it lacks

    def find(self, wanted: Wanted) -> dict[str, str]:
        """Its own name for each of these columns that it has."""
        present = [*self.names, *self.nested]
        return {name: present[n] for name, n in place_names(present, wanted, self.path).items()}

    def twin(self, file: "TextFile", query: Query) -> "Probe | None":
        """The probe of another file, if it is so like this one that it needs no judging."""
        return None

    def group(self, wanted: Wanted) -> Hashable:
        """Neighbours for which this is equal are read as one source."""
        return self

    @classmethod
    @abstractmethod
    def open(cls, probes: Sequence[Self], wanted: Wanted, context: Context) -> Source:
        """Reads these columns of a group. With none, it reads all, as the first file has them."""

    def lacks(self, name: str) -> str:
        has = ", ".join([*self.names, *self.nested])[:300] or "none"
        return f"{self.path} has no column {name!r}; it has {has}. {self.advice}"
