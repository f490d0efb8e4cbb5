"""A job of keys and values, as it was declared."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from mpimr._base.classes import Value, quick_dataclass
from mpimr._base.errors import UsageError
from mpimr._base.options import Option, Parameters
from mpimr._inputs.readers import Reader
from mpimr._kinds.provided import Function, Provided, name_of
from mpimr._kinds.tables.folds import Fold, Join, Largest

Reduce = Fold | tuple[Fold, ...] | Join | Largest | Function


@quick_dataclass
class Mapper(Value):
    function: Function
    input: Reader
    batch: bool
    batch_size: int | None = None


@dataclass(eq=False, repr=False)
class TableSpec:
    """The fields are the arguments of `mr.job`."""

    mappers: list[Mapper]
    reduce: Reduce | None = None
    combine: Fold | Function | None = None
    batch_reduce: bool = False
    partition: Function | None = None
    partitions: int | None = None
    sort: bool = True
    sort_values: bool = False
    top: int | None = None
    columns: tuple[str, ...] | None = None
    side: Mapping[str, Function] = field(default_factory=dict)
    setup: Mapping[str, Function] = field(default_factory=dict)
    stream_values: bool = False
    descending: bool = False
    shuffle: int | None = None
    outputs: tuple[str, ...] = ()

    @property
    def folds(self) -> tuple[Fold, ...]:
        """The compiled reducers that give one row for each key."""
        if isinstance(self.reduce, tuple):
            return self.reduce
        return (self.reduce,) if isinstance(self.reduce, Fold) else ()

    @property
    def reduces_in_order(self) -> bool:
        """Whether one shuffle, by ranges of keys, both groups the records and sorts the rows."""
        reordered = self.descending or self.top or self.partition or self.partitions
        return bool(self.folds and self.sort and not reordered and self.shuffle is None)

    @property
    def is_join(self) -> bool:
        """Whether the reducer takes each input's values apart: `reduce(key, left, right)`."""
        if len(self.mappers) == 1 or not callable(self.reduce) or self.batch_reduce:
            return isinstance(self.reduce, Join)
        parameters = positional(self.reduce)
        return len(parameters) != 2 or any(p.kind is p.VAR_POSITIONAL for p in parameters)

    def functions(self) -> Iterator[Function]:
        yield from (mapper.function for mapper in self.mappers)
        yield from filter(callable, (self.reduce, self.combine, self.partition))
        yield from (*self.side.values(), *self.setup.values())

    def options(self) -> tuple[Option, ...]:
        """Every function's keyword-only parameters, less those that `side` and `setup` provide."""
        found = {o.name: o for o in Provided(self.side, self.setup).options(self.functions())}
        for name in self.outputs:
            if name in found:
                raise UsageError(f"{name} cannot be both an option and an output")
            found[name] = Option(name, str, None, f"the table to write the {name} rows to")
        return tuple(found.values())


def positional(function: Function) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in
        return []
    return [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]


def parameters_of(mapper: Function) -> Parameters:
    found = positional(mapper)
    named = [p for p in found if p.kind is not p.VAR_POSITIONAL]
    required = sum(p.default is p.empty for p in named)
    return Parameters(tuple(p.name for p in named), required, named != found, name_of(mapper))
