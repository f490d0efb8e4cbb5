"""What every job has in common."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.options import Option, options_of
from mpimr._base.reading import TABLE_FLAGS
from mpimr._base.settings import Engine
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._formats.format import Format
from mpimr._inputs.files import Access, Input
from mpimr._kinds.provided import Function, Provided
from mpimr._output.file import Output
from mpimr._output.written import Content

Inputs = Sequence[Sequence[Input]]  # what each input that the user named stands for
Planner = Callable[[Inputs, Output, Context], Plan]  # it is called on every rank


class Job:
    """What `mr.run` and `mpimr run` take. `mr.job` and the other decorators make one of `function`.

    Its `name` is the function's, and `name + suffix` is its default output. Calling a job calls the
    function, which suits a unit test:

    >>> @mr.job(reduce=mr.sum)
    ... def words(line):
    ...     yield from ((word, 1) for word in line.split())
    >>> list(words("to be"))
    [('to', 1), ('be', 1)]
    """

    _has_records = False  # whether --limit applies
    _is_cut_by_budget = False  # whether its splits depend on --memory-per-rank
    _outputs: tuple[str, ...] = ()  # its options that name more tables to write
    suffix = ".h5"  # of the default output
    _is_built_in = False  # these never write one column of numbers, so .npy is refused early

    def __init__(self, function: Function) -> None:
        self._function = function
        self.name: str = getattr(function, "__name__", "job")
        self.__doc__ = inspect.getdoc(function)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)

    def __repr__(self) -> str:
        return f"<mpimr job {self.name}>"

    @property
    def _only_maps(self) -> bool:
        """Whether its rows follow the input's, so that --incremental applies."""
        return False

    def _options(self) -> tuple[Option, ...]:
        return options_of(self._function)

    def _own_options(self) -> set[str]:
        """The names of those that it does not share with the other jobs of its kind."""
        return {option.name for option in self._options()}

    def _ignores(self) -> set[str]:
        """The engine's options that can have no effect on it."""
        return set()

    def _functions(self) -> list[Function]:
        """The user's code, which a checkpoint depends on."""
        return [self._function]

    def _writes(self, options: dict[str, Any]) -> Content | None:
        """What the output holds, which decides the formats that it may have. None if unknown."""
        return None

    def _may_suit(self, format: Format) -> object:
        """Whether some of its results fit a format that is not for what it writes."""
        return self._has_records and not self._is_built_in and format.column_sink

    def _takes(self, values: object) -> bool:
        """Whether an input may be this range, list or array."""
        return self._has_records

    def _access(self, number: int) -> Access:
        """How it needs this one of its inputs, if that is a temporary result."""
        return "file"

    def _planner(self, options: dict[str, Any]) -> Planner:
        """Checks the options, and returns what makes the plan once the inputs are found."""
        raise NotImplementedError

    def _translate(self, arguments: list[str]) -> list[str]:
        """The command line after the job's name, from another program's spelling into ours."""
        return arguments


def output_names(names: Sequence[str]) -> tuple[str, ...]:
    taken = {"output", "engine", *Engine.__dataclass_fields__}
    if isinstance(names, str) or not all(str(n).isidentifier() and n not in taken for n in names):
        raise UsageError(
            f'`outputs` takes a list of names that no option has, as in ["rejected"]: {names!r}'
        )
    return tuple(names)


class MatrixJob(Job):
    """It has its function's options, and those that its kind shares: the fields of `_common`."""

    _common: type
    _provided = Provided({}, {})

    def _functions(self) -> list[Function]:
        return [self._function, *self._provided.functions]

    def _options(self) -> tuple[Option, ...]:
        own = self._provided.options([self._function])
        names = {option.name for option in own}
        return own + tuple(o for o in options_of(self._common) if o.name not in names)

    def _own_options(self) -> set[str]:
        return {option.name for option in self._provided.options([self._function])}

    def _ignores(self) -> set[str]:
        return {*TABLE_FLAGS, "limit", "keep_formulas", "incremental"}

    def _writes(self, options: dict[str, Any]) -> Content:
        return "table" if options.get("sparse") else "matrix"

    def _may_suit(self, format: Format) -> object:
        return format.table_sink  # if its result has named axes

    def _takes(self, values: object) -> bool:
        return isinstance(values, np.ndarray) or hasattr(type(values), "coords")

    def _divide(self, options: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The function's own options, and a `_common` made of the rest."""
        rest = dict(options)
        own = {name: rest.pop(name) for name in self._own_options()}
        return own, self._common(**rest)
