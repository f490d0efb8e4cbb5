"""What `mr.run` returns."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.source import ArraySource
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Array, Column, Field, as_objects, concatenate, mask_of, with_mask
from mpimr._base.units import MIB
from mpimr._base.urls import is_url
from mpimr._engine.context import Context
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._formats.registry import read_back
from mpimr._output.target import OutputName
from mpimr._output.written import Written
from mpimr._storage.access import job_folder
from mpimr._storage.changes import Version, version_of
from mpimr._storage.paths import expand
from mpimr._tables.arrow import arrow_schema, record_batch

if TYPE_CHECKING:
    from mpimr._api.temporary import Temporary

BAND = 8 * MIB  # of a matrix, in one batch


@dataclass(frozen=True)
class Result:
    """What `mr.run` returns. It is path-like, so it can be the input of the next job.

    Once its file has been replaced, as by another run with the same output, reading it raises.

    path: the output's path; for a folder of parts, the folder's. If a step of `mr.steps` has left
        its result in memory, asking for this writes the file. It is a `Path`, or a URL in a str.
    counters: the engine's totals, such as "records", and those of `mr.increment`, by name.
    outputs: a result for each of the job's named outputs that was given a path.

    >>> mr.run("wordcount", "book.txt", top=2).read()["key"].tolist()
    ['be', 'to']
    """

    _path: str
    counters: dict[str, int]
    _written: Written
    _folder: str  # that the path starts from
    _version: Version  # of the file, as the job left it. A temporary result has none
    _temporary: "Temporary | None" = field(default=None, compare=False)
    outputs: "dict[str, Result]" = field(default_factory=dict)

    @classmethod
    def _of(
        cls, output: str, counters: dict[str, int], written: Written, version: Version
    ) -> "Result":
        return cls(cls._name_of(output), counters, written, job_folder(), version)

    @staticmethod
    def _name_of(output: str) -> str:
        return path if is_url(path := OutputName.of(output).path) else os.fspath(Path(path))

    @property
    def path(self) -> Any:
        if self._temporary:
            self._temporary.hand_out()
        return self._file if is_url(self._path) else Path(self._file)

    def __repr__(self) -> str:
        return f"<mpimr result {self._path}>"

    def __fspath__(self) -> str:
        self._check()
        return os.fspath(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Whatever process loads it will read the file."""
        if self._temporary:
            self._temporary.hand_out()
        return Result, (
            self._path,
            self.counters,
            self._written,
            self._folder,
            self._version,
            None,
            self.outputs,
        )

    @property
    def _file(self) -> str:
        is_plain = os.getcwd() == self._folder or is_url(self._path)
        return self._path if is_plain else os.path.join(self._folder, self._path)

    def _check(self) -> None:
        """Refuses to pass off another run's answer as this one's."""
        if self._version and version_of(self._file, on_first_host=True) not in (
            self._version,
            None,
        ):
            raise Error(
                f"{self._path} has been replaced or changed since this result was made. Give each "
                "run an output of its own, or read each result before the next run; its `path` "
                "names the file as it is now"
            )

    def _check_quickly(self) -> None:
        """Between batches. A store is too slow to ask, so it is checked again only at the end."""
        if not is_url(self._path):
            self._check()

    def read(self) -> Any:
        """The whole result in memory: a NumPy array, or for a table a dict of columns.

        A column with missing values is a masked array. Lists and dicts are in an array of objects.
        """
        if self._written.matrix:
            return self[:]
        fields, batches = self._fields(), [*self.batches()]
        return {
            name: concatenate([_as_array(type.missing(0)), *(batch.pop(name) for batch in batches)])
            for name, type in fields.items()
        }

    def save(self, path: "str | os.PathLike[str]", **options: Any) -> "Result":
        """Copies it to a `path`, in any format. `options` are those of `mr.run`.

        >>> mr.run("wordcount", "book.txt", temporary=True).save("words.csv")
        <mpimr result words.csv>
        """
        import mpimr as mr

        def save(*columns: Any) -> Iterator[tuple[None, Any]]:
            yield None, columns

        job: Any = "convert"
        if not self._written.matrix:
            reader = mr.documents() if self._written.has_documents else mr.table()
            job = mr.job(input=reader, batch=True, sort=False, columns=[*self._fields()])(save)
        options.setdefault("quiet", True)
        return mr.run(job, self, output=path, **options)

    def batches(self) -> Iterator[Any]:
        """The result in order, a few megabytes of rows at a time, each as `read` would give them.

        >>> words = mr.run("wordcount", "book.txt", output="words/*.parquet")
        >>> max(int(batch["value"].max()) for batch in words.batches())
        2
        """
        if form := self._written.matrix:
            if len(form.shape) == 1:
                return iter([self[:]])
            return self._bands(self._open_matrix(), form)
        fields = self._fields()
        return (dict(zip(fields, map(_as_array, each), strict=True)) for each in self._columns())

    def __getitem__(self, key: Any) -> Any:
        """Indexes a matrix as NumPy does, but reads only the rows that a slice spans."""
        if not (form := self._written.matrix):
            raise UsageError(f"{self._path} is not a matrix; call read() or batches()")
        if len(form.shape) == 1:
            return self._open_matrix().read_whole().astype(form.dtype, copy=False)[key]
        keys, axis = [*key] if isinstance(key, tuple) else [key], len(form.shape) - 2
        rows = range(form.shape[axis])
        if len(keys) > axis and all(map(_is_plain, keys)):
            if isinstance(chosen := rows[keys[axis]], int):
                rows, keys[axis] = range(chosen, chosen + 1), 0
            elif chosen:
                first, last = sorted((chosen[0], chosen[-1]))
                rows, keys[axis] = range(first, last + 1), slice(None, None, chosen.step)
            else:
                rows, keys[axis] = range(1), slice(0)
        values = self._band(self._open_matrix(), form, rows)
        self._check()
        return values[tuple(keys)]

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        """A table as a stream of Arrow's, which Polars, DuckDB and pandas take."""
        import pyarrow as pa

        self._check()
        fields = self._fields()
        schema = arrow_schema(fields.items())
        batches = (record_batch(columns, [*fields.values()], schema) for columns in self._columns())
        reader = pa.RecordBatchReader.from_batches(schema, batches)
        return reader.__arrow_c_stream__(requested_schema)

    def _fields(self) -> dict[str, Field]:
        if self._written.matrix:
            raise UsageError(f"{self._path} is a matrix, not a table; call read()")
        if not self._written.columns:
            raise UsageError(
                f"{self._path} is neither a matrix nor a table; open its files instead"
            )
        return self._written.columns

    def _open_matrix(self) -> ArraySource:
        self._check()
        array = read_back(self._file, Context.alone(), self._written)
        assert isinstance(array, ArraySource)
        return array.stored

    def _bands(self, array: ArraySource, form: ArrayForm) -> Iterator[Array]:
        """A method, so that a temporary result stays alive while it is being read."""
        rows = range(form.shape[-2])
        step = max(BAND * len(rows) // form.size, 1)
        for start in rows[::step]:
            values = self._band(array, form, rows[start : start + step])
            self._check_quickly()
            yield values
        self._check()

    def _band(self, array: ArraySource, form: ArrayForm, rows: range) -> Array:
        values = array.read(rows, range(form.shape[-1])).astype(form.dtype, copy=False)
        return values.reshape(*form.shape[:-2], len(rows), -1)

    def _columns(self) -> Iterator[list[Column]]:
        kept = self._temporary and self._temporary.table
        if kept and not os.path.exists(self._path):  # the user may have changed a file
            yield from (columns for _, columns in kept.read(range(kept.rows), [*kept.fields], MIB))
            return
        self._check()
        context = Context.alone()
        for path in expand([self._file]):
            for batch in read_back(path, context, self._written).read_all(context):
                self._check_quickly()
                yield batch.columns
        self._check()


def _is_plain(key: Any) -> bool:
    return isinstance(key, slice | int | np.integer) and not isinstance(key, bool)


def _as_array(column: Column) -> Any:
    if isinstance(column, Lists | Objects):
        return as_objects(column)
    return with_mask(np.array(with_mask(column, None)), mask_of(column))
