"""Calls a user's function, by record or by batch, and turns what it yields into columns."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.boxes import ceil_div
from mpimr._base.errors import Error, Interrupted, Overdue, UsageError, blame, is_users
from mpimr._base.types import MAX_LIST, Array, Column
from mpimr._base.units import MIB, show_size
from mpimr._engine.context import Context
from mpimr._engine.journal import Progress
from mpimr._ext.emit import Emitter
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text
from mpimr._kinds.provided import Function, name_of
from mpimr._kinds.tables.running import calling
from mpimr._kinds.tables.schema import Mistyped, Schema, SchemaTracker
from mpimr._kinds.tables.writes import Writes
from mpimr._kinds.tables.yields import columns_of, pair_of, recast, record_of

# Takes columns, and for each row the number of the call that yielded it.
Deliver = Callable[[Schema, list[Column], Array | None], None]
Describe = Callable[[int], str]
FAULTS = (Exception, SystemExit)
MOST_WRITTEN = 1024  # rows of `mr.write` that wait to become columns
POLL_SECONDS = 0.004  # however slow the function, other ranks are attended to so often
_NO_RECORDS = Interrupted, Overdue, MemoryError  # faults that are no record's own
_NO_PAIRS = (str, bytes, dict, np.ndarray)


class Caller:
    """With `tolerant`, --max-bad-records may skip a record on which the function raises."""

    def __init__(
        self,
        function: Function,
        types: SchemaTracker,
        deliver: Deliver,
        context: Context,
        tolerant: bool = False,
        writes: Writes | None = None,
    ) -> None:
        """Without `writes`, the function may not call `mr.write`."""
        generates = inspect.isgeneratorfunction(function)
        self._function = function if generates else partial(_returned, function)
        self._name, self._types = name_of(function), types
        self._deliver, self._context = deliver, context
        self._tolerant = tolerant and context.engine.max_bad_records > 0
        self._emitter = Emitter(
            self._learn, recast, self._pass_on, 2 * context.budget.chunk, MAX_LIST
        )
        self._emitter.keep = _kept if self._tolerant else None
        self._writes, self._portion = writes, range(0)  # of a batch, which is now being mapped
        # What the latest calls have written and counted, each item after the number of its call.
        self._written: list[tuple[int, str, Any]] = []
        self._counted: list[tuple[int, str, int]] = []
        self.ids: Callable[[], Array] | None = None  # of the records that a mapper is given

    # What a function asks for while it runs

    def record_id(self) -> Any:
        if not self.ids:
            raise UsageError("mr.record_id() is for use in a mapper")
        if rows := self._portion:
            return self.ids()[rows.start : rows.stop].copy()
        return int(self.ids()[self._emitter.call])

    def write(self, name: str, row: Any) -> None:
        if not self._writes:
            raise UsageError("mr.write() is for a mapper or a reducer, and not for a combiner")
        self._written.append((self._emitter.call, name, self._writes.freeze(name, row, _kept)))
        if len(self._written) >= MOST_WRITTEN and not self._tolerant:
            self._commit()

    def note_count(self, name: str, amount: int) -> None:
        if self._tolerant:
            self._counted.append((self._emitter.call, name, amount))

    def _commit(self) -> None:
        written, self._written, self._counted = self._written, [], []
        if written and self._writes:
            self._writes.add([(name, row) for _, name, row in written], self._is_batch)

    def _take_back(self) -> None:
        """Leaves no trace of the present call."""
        call, counters = self._emitter.call, self._context.user_counters
        while self._written and self._written[-1][0] == call:
            self._written.pop()
        while self._counted and self._counted[-1][0] == call:
            _, name, amount = self._counted.pop()
            counters[name] -= amount
            if not counters[name]:
                del counters[name]

    # By record

    def each(
        self, arguments: Sequence[Sequence[Any]], describe: Describe, progress: Progress
    ) -> int:
        """One call for each row that is still to be done. Returns how many it made."""
        emitter, count = self._emitter, len(arguments[0])
        emitter.call = first = progress.skip(count)
        rows = [column[first:] for column in arguments] if first else arguments
        calls, self._is_batch = map(self._function, *rows), False
        while (before := emitter.call) < count and not progress.stopped:
            try:
                with calling(self):
                    emitter.run(calls, POLL_SECONDS)
            except FAULTS as error:
                if not self._tolerant or emitter.is_storing or isinstance(error, _NO_RECORDS):
                    raise self._fault(error, describe(emitter.call)) from error
                self._take_back()
                self._skip(error, describe, emitter.call)
                emitter.take_back()
            self._commit()
            progress.advance(emitter.call - before)
            self._context.poll()
        return emitter.call - first

    def flush(self) -> None:
        try:
            self._emitter.flush()
        except Mistyped as error:
            raise Error(f"{self._name} failed: {error}") from error

    def _learn(self, pair: Any, buffered: Schema | None) -> tuple[Schema, Any]:
        schema, columns = record_of(pair)
        # The types that are known come in here, so that an error names this record.
        known = schema.after(self._types.schema).after(buffered)
        return known, pair_of(known, schema.cast(columns, known))

    def _pass_on(self, schema: Schema, columns: list[Column], calls: Array) -> None:
        self._deliver(*self._admit(schema, columns), calls)
        self._context.poll()

    def _admit(self, schema: Schema, columns: list[Column]) -> tuple[Schema, list[Column]]:
        budget, width = self._context.budget, len(schema.key.fields)
        _check_size("key", columns[:width], budget.key, 32)
        _check_size("value", columns[width:], budget.value, 8)
        return self._types.admit(schema, columns)

    # By batch

    def _attempt(self, columns: Sequence[Column], rows: range) -> list[Any] | BaseException:
        """All that a call yields; or else its exception, and it leaves no trace."""
        self._portion = rows
        try:
            with calling(self):
                return [*map(_kept, self._function(*_copies(columns, rows)))]
        except _NO_RECORDS:
            raise
        except FAULTS as error:
            self._take_back()
            return error

    def _skip(self, error: BaseException, describe: Describe, record: int) -> None:
        self._context.reject(lambda: f"{describe(record)}: {type(error).__name__}: {error}")

    def once(self, arguments: Sequence[Any], where: Callable[[], str]) -> None:
        """One call that yields whole columns."""
        self._is_batch = True
        try:
            self._call(arguments)
        except FAULTS as error:
            raise self._fault(error, where()) from error

    def batches(
        self, columns: Sequence[Column], describe: Describe, progress: Progress, is_whole: bool
    ) -> int:
        """As `each`, for a function that takes and yields whole columns."""
        count, self._is_batch = 0, True
        for rows in progress.portions(len(columns[0]), is_whole):
            self._batch(columns, rows, describe)
            count += len(rows)
        return count

    def _batch(self, columns: Sequence[Column], rows: range, describe: Describe) -> None:
        """As `once`, but a failure is traced to its record, by calling again with fewer."""
        self._portion = rows
        try:
            if self._tolerant:
                self._sift(columns, rows, describe)
            elif len(rows) == len(columns[0]):
                self._call(columns)
            else:
                self._call([column[rows.start : rows.stop] for column in columns])
        except FAULTS as error:
            if isinstance(error, Error) and not (isinstance(error, Mistyped) or is_users(error)):
                raise
            while half := next(self._failing_halves(columns, rows), None):
                rows = half
            where = ("" if len(rows) == 1 else "the batch from ") + describe(rows.start)
            raise self._fault(error, where) from error

    def _failing_halves(self, columns: Sequence[Column], rows: range) -> Iterator[range]:
        for half in _halves(rows):
            if isinstance(self._attempt(columns, half), BaseException):
                yield half

    def _sift(self, columns: Sequence[Column], rows: range, describe: Describe) -> None:
        pairs = self._attempt(columns, rows)
        if not isinstance(pairs, BaseException):
            self._take(pairs)
            self._commit()
        elif len(rows) == 1:
            self._skip(pairs, describe, rows.start)
        else:
            for half in _halves(rows):
                self._sift(columns, half, describe)

    def _call(self, arguments: Sequence[Any]) -> None:
        with calling(self):
            self._take(self._function(*arguments))
        self._commit()

    def _take(self, pairs: Any) -> None:
        for pair in pairs:
            if found := columns_of(pair):
                schema, columns = self._admit(*found)
                # A few rows at a time, so that what is made of them stays in cache and in budget.
                size = sum(c.nbytes if isinstance(c, np.ndarray) else 16 * len(c) for c in columns)
                count = len(columns[0])
                step = ceil_div(count, size // (3 * self._context.budget.batch // 2) + 1)
                for start in range(0, count, step):
                    self._deliver(schema, [c[start : start + step] for c in columns], None)
            self._context.poll()

    def _fault(self, error: BaseException, where: str) -> Exception:
        doing = f"{self._name} failed on {where}"
        is_plain = isinstance(error, Mistyped | Overdue)
        return Error(f"{doing}: {error}") if is_plain else blame(error, doing)


def _check_size(part: str, columns: list[Column], limit: int, share: int) -> None:
    raws = [getattr(column, "raw", column) for column in columns]
    if sum(raw.data.nbytes if isinstance(raw, Text) else raw[:1].nbytes for raw in raws) <= limit:
        return
    sizes = sum(raw.sizes() if isinstance(raw, Text) else raw[:1].nbytes for raw in raws)
    if (size := int(np.max(sizes))) > limit:
        raise Mistyped(
            f"it yielded a {part} of {show_size(size)}, over the limit of {show_size(limit)}; "
            f"raise --memory-per-rank to {ceil_div(share * size, MIB)}M"
        )


def _returned(function: Function, *arguments: Any) -> Iterable[Any]:
    """A function may return its pairs, or None, in place of yielding them."""
    try:
        pairs = function(*arguments)
    except StopIteration:  # which `map` would take for its own end
        raise Mistyped("it raised StopIteration") from None
    if pairs is None:
        return ()
    if isinstance(pairs, _NO_PAIRS) or not hasattr(pairs, "__iter__"):
        raise Mistyped(f"it returned {reprlib.repr(pairs)}; it must `yield key, value`")
    return pairs


def _kept(item: Any) -> Any:
    """What was yielded, safe from a function that goes on to reuse its arrays."""
    if isinstance(item, tuple):
        return tuple(map(_kept, item))
    if isinstance(item, list):
        return [*map(_kept, item)]
    if isinstance(item, dict):
        return {key: _kept(value) for key, value in item.items()}
    return item.copy() if isinstance(item, np.ndarray | Objects) else item


def _copies(columns: Sequence[Column], rows: range) -> list[Column]:
    """A function may change its columns in place, and these rows may be tried again."""
    parts = (column[rows.start : rows.stop] for column in columns)
    return [_kept(part) for part in parts]


def _halves(rows: range) -> list[range]:
    return [rows[: len(rows) // 2], rows[len(rows) // 2 :]] if len(rows) > 1 else []
