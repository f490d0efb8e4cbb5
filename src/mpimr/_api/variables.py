"""--variables with several names: the job runs for each, and the results go into one file."""

from copy import copy
from functools import partial
from typing import Any

from mpimr._api.steps import Steps
from mpimr._arrays.options import ArrayOptions
from mpimr._arrays.source import ArraySource
from mpimr._base.errors import Error, UsageError
from mpimr._base.options import Option
from mpimr._base.units import show_count
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._formats.registry import output_format
from mpimr._inputs.files import find_files, paths_of
from mpimr._inputs.matrix import open_array
from mpimr._kinds.job import Inputs, Job, MatrixJob, Planner
from mpimr._kinds.provided import Function
from mpimr._launch.join import join
from mpimr._output.file import Output
from mpimr._output.written import Content
from mpimr._storage.paths import size_of


class _EachVariable(Steps):
    content = "matrix"

    def __init__(self, job: MatrixJob, suffix: str, run: Function) -> None:
        super().__init__(self._run)
        self.name, self._job, self._run_step = job.name, copy(job), run
        self._job.suffix = suffix

    def _options(self) -> tuple[Option, ...]:
        return self._job._options()

    def _functions(self) -> list[Function]:
        return self._job._functions()

    def _run(self, *inputs: Any, output: str, variables: str, **options: Any) -> None:
        names = [name.strip() for name in variables.split(",")]
        if variables == "all":
            names = join().once(lambda: _all_variables(str(inputs[0])))
        names, results = [*dict.fromkeys(name.lstrip("/") for name in names)], []
        for name in names:
            try:
                results.append(self._run_step(self._job, *inputs, variables=f"/{name}", **options))
            except Error as error:
                if type(error) not in (Error, UsageError):
                    raise
                raise type(error)(f"for the variable {name}: {error}") from error
        self._run_step(_Together(names), *results, output=output)


def _all_variables(pattern: str) -> list[str]:
    """The names of those in the first file."""
    first, options = find_files(pattern)[:1], ArrayOptions(variables="all")
    return [*open_array(first, options, Context.alone(), "raw").siblings]


def _open_result(path: str, variable: str) -> ArraySource:
    try:
        return open_array(find_files(path), ArrayOptions(), Context.alone(), "raw")
    except Error:  # bounds and coordinates are found only by their names
        return open_array(find_files(f"{path}:/{variable}"), ArrayOptions(), Context.alone(), "raw")


class _Together(Job):
    """Copies the results for these variables of the input into one file."""

    def __init__(self, variables: list[str]) -> None:
        super().__init__(self._plan)
        self.name, self._variables = "together", variables

    def _writes(self, options: dict[str, Any]) -> Content:
        return "matrix"

    def _planner(self, options: dict[str, Any]) -> Planner:
        return self._plan

    def _plan(self, inputs: Inputs, output: Output, context: Context) -> Plan:
        format, paths = output_format(output.path), [paths_of(given)[0] for given in inputs]
        assert format and format.gather
        results = context.world.once(lambda: self._fit_together(paths))
        output.create(
            sum(map(size_of, paths)) if context.world.rank == 0 else 0,
            partial(format.gather, results),
        )
        output.complete(0)
        return Plan([], lambda: [show_count(len(paths), "variable")])

    def _fit_together(self, paths: list[str]) -> dict[str, dict[str, str]]:
        """Checks the results' axes. Those that share a name each get that of their variable."""
        names, lengths = [], dict[str, tuple[int, str]]()
        for path, variable in zip(paths, self._variables, strict=True):
            result = _open_result(path, variable)
            assert result.labels
            names.append(result.labels.name)
            for axis, length in zip(result.labels.axes, result.shape, strict=True):
                if (first := lengths.setdefault(axis, (length, variable)))[0] != length:
                    raise Error(
                        f"the results cannot share a file: the axis {axis} has the length "
                        f"{first[0]:,} for {first[1]}, and {length:,} for {variable}"
                    )
        wanted = [variable.replace("/", "_") for variable in self._variables]
        return {
            path: {name: new} if names.count(name) > 1 and name != new else {}
            for path, name, new in zip(paths, names, wanted, strict=True)
        }


def for_each_variable(job: MatrixJob, output: str | None, run: Function) -> Steps:
    if not (format := output_format(output or "")) or not format.gather:
        raise UsageError("several variables go into one .nc or .zarr; name such an output")
    return _EachVariable(job, format.suffixes[0], run)
