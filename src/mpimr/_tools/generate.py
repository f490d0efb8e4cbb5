"""Seeded test data. Each piece depends only on its number, so any rank can make it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np

from mpimr._api.driver import Call, drive
from mpimr._arrays.form import ArrayForm
from mpimr._arrays.options import parse_dtype, parse_shape
from mpimr._base.boxes import ceil_div
from mpimr._base.errors import UsageError
from mpimr._base.options import at_least
from mpimr._base.settings import Engine, Request
from mpimr._base.types import Array, DType, Pair
from mpimr._base.units import MIB, parse_size
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._engine.plan import Plan
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._ext.render import render
from mpimr._ext.text import Text
from mpimr._formats.format import MatrixSink
from mpimr._formats.registry import open_matrix_sink
from mpimr._kinds.job import Inputs
from mpimr._output.file import Output
from mpimr._output.pieces import Pieces
from mpimr._report.monitor import Monitor

Seed = Annotated[int, at_least(0), "the random seed"]
Size = Annotated[int, parse_size, "about how many bytes"]
CELLS = 1 << 17  # in a piece
PIECES_HELD = 32  # pieces that each rank holds in memory, on average


def _splitmix(numbers: Array, seed: int) -> Array:
    """64 random bits for each number, by the SplitMix64 finaliser."""
    bits = (numbers + np.uint64(seed * 0xD1342543DE82EF95 % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


def _permute(numbers: Array, count: int, seed: int) -> Array:
    """Permutes range(count) pseudo-randomly, using a Feistel network with cycle walking."""
    half = np.uint64(((count - 1).bit_length() + 1) // 2 or 1)
    mask, outside = np.uint64((1 << int(half)) - 1), np.arange(len(numbers))
    numbers = numbers.copy()
    while len(outside):
        left, right = numbers[outside] >> half, numbers[outside] & mask
        for step in range(4):
            left, right = right, left ^ _splitmix(right, 4 * seed + step + 1) & mask
        numbers[outside] = left << half | right
        outside = outside[numbers[outside] >= count]
    return numbers


class _Generate(Stage):
    """Makes some pieces. Text is held until a stage ends, so a large file takes many stages."""

    activity = "generate"
    counts_input = False

    def __init__(self, pieces: range, writer: "_Writer", output: Output, context: Context) -> None:
        super().__init__(f"pieces from {pieces.start}", [], output, context)
        self._pieces, self._writer = pieces, writer

    @property
    def size(self) -> int:
        return len(self._pieces)

    def splits(self) -> Iterator[Split]:
        return (Split(0, piece, piece + 1, 1) for piece in self._pieces)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for split in splits:
            self._writer.make(split.start)

    def finish(self) -> None:
        writer = self._writer
        (writer.sink.complete if self._pieces.stop == writer.pieces else writer.sink.flush)()


class _Writer(NamedTuple):
    pieces: int
    make: Callable[[int], None]  # makes one piece, and gives it to the sink
    sink: Pieces | MatrixSink


def _of_text(count: int, text: Callable[[int], Array], output: Output, context: Context) -> _Writer:
    pieces = Pieces(output, context)
    return _Writer(count, lambda piece: pieces.add((piece,), text(piece)), pieces)


@dataclass(kw_only=True)
class Matrix:
    """A matrix of uniform random values: cells in a .csv or .tsv, and rows in any other format."""

    shape: Annotated[Pair, parse_shape, "ROWSxCOLS"]
    dtype: Annotated[str | None, parse_dtype, "the values' type (default: int64)"] = None
    low: Annotated[float, "the least value"] = 0
    high: Annotated[float, "the greatest value"] = 255
    decimals: Annotated[int | None, at_least(0), "make floats with this many decimals"] = None
    order: Annotated[Literal["rows", "columns", "shuffled"], "of the cells"] = "rows"
    density: Annotated[float, "the share of cells that are listed"] = 1.0
    seed: Seed = 0

    @cached_property
    def _type(self) -> DType:
        return np.dtype(self.dtype or ("int64" if self.decimals is None else "float64"))

    def _values(self, cells: Array) -> Array:
        fractions = (_splitmix(cells, 2**32 + self.seed) >> np.uint64(11)) * 2.0**-53
        if self._type.kind != "f":
            low, high = math.ceil(self.low), math.floor(self.high)
            return (np.floor(fractions * (high - low + 1)) + low).astype(self._type)
        values = self.low + fractions * (self.high - self.low)
        return (values if self.decimals is None else values.round(self.decimals)).astype(self._type)

    def writer(self, output: Output, context: Context) -> _Writer:
        limits = np.finfo(self._type) if self._type.kind == "f" else np.iinfo(self._type)
        is_range = limits.min <= self.low <= self.high <= limits.max and (
            self._type.kind == "f" or math.ceil(self.low) <= self.high
        )
        if not is_range or not 0 < self.density <= 1:
            raise UsageError(
                f"--low to --high must be a range of {self._type}, and --density in (0, 1]"
            )
        listed = round(math.prod(self.shape) * self.density)
        context.counters["cells"] = listed * (context.world.rank == 0)
        if output.suffix in (".csv", ".tsv"):
            return self._cell_writer(listed, output, context)
        if self.order != "rows" or self.density < 1:
            raise UsageError("--order and --density are for cells, in a .csv or .tsv")
        return self._row_writer(output, context)

    def _cell_writer(self, listed: int, output: Output, context: Context) -> _Writer:
        (height, width), separator = self.shape, b"," if output.suffix == ".csv" else b"\t"
        if self.density < 1 and self.order == "columns":
            raise UsageError("--density goes with --order rows or shuffled")

        def text(piece: int) -> Array:
            cells = np.arange(piece * CELLS, min((piece + 1) * CELLS, listed), dtype=np.uint64)
            if self.order == "shuffled":
                cells = _permute(cells, listed, self.seed)
            elif self.order == "columns":
                cells = cells % height * width + cells // height
            if self.density < 1:  # one from each of `listed` equal parts of the matrix
                gap, longer = divmod(height * width, listed)
                cells = cells * gap + np.minimum(cells, longer) + _splitmix(cells, self.seed) % gap
            return render([*divmod(cells, width), self._values(cells)], separator)[0]

        return _of_text(ceil_div(listed, CELLS), text, output, context)

    def _row_writer(self, output: Output, context: Context) -> _Writer:
        height, width = self.shape
        sink = open_matrix_sink(output, ArrayForm(self.shape, self._type), context)
        step, across = max(CELLS // width, 1), ceil_div(width, CELLS)

        def make(piece: int) -> None:
            top, left = piece // across * step, piece % across * CELLS
            rows = np.arange(top, min(top + step, height), dtype=np.uint64)[:, None]
            cols = np.arange(left, min(left + CELLS, width), dtype=np.uint64)
            sink.write(top, left, self._values(rows * width + cols)[None])

        return _Writer(ceil_div(height, step) * across, make, sink)


@dataclass(kw_only=True)
class Words:
    """Lines of words whose frequencies follow Zipf's law."""

    size: Size
    vocabulary: Annotated[int, at_least(1), "how many different words"] = 500_000
    seed: Seed = 0

    def _make_vocabulary(self) -> Text:
        """Distinct words, each with a space after it. As in a language, common ones are short."""
        ranks = np.arange(self.vocabulary)
        needed = 1 + np.searchsorted(26 ** np.arange(1, 7), ranks, "right")
        lengths = needed + 1 + np.random.default_rng(self.seed).binomial(2 * needed, 0.3)
        # A word is its rank in base 26, then random letters, then a letter for the rank's length.
        letters = np.random.default_rng(self.seed).integers(0, 26, (len(ranks), 24), np.uint8)
        for place in range(needed.max()):
            letters[:, place] = np.where(place < needed, ranks // 26**place % 26, letters[:, place])
        letters[ranks, lengths - 1] = needed
        letters += ord("a")
        letters[ranks, lengths] = ord(" ")
        return Text(letters, np.stack([24 * ranks, 24 * ranks + lengths + 1], 1))

    def writer(self, output: Output, context: Context) -> _Writer:
        words, shares = self._make_vocabulary(), 1 / np.arange(1, self.vocabulary + 1)
        bounds, mean = shares.cumsum(), np.average(words.sizes(), weights=shares)

        def text(piece: int) -> Array:
            count = max(int(min(MIB, self.size - piece * MIB) / mean), 1)
            draws = np.random.default_rng([self.seed, piece]).random(count) * bounds[-1]
            chosen = words[bounds.searchsorted(draws)]
            data, ends = chosen.joined(), chosen.sizes().cumsum() - 1
            data[ends[11::12]] = data[-1] = ord("\n")
            return data

        return _of_text(ceil_div(self.size, MIB), text, output, context)


@dataclass(kw_only=True)
class Lines:
    """Lines of random printable characters, for sorting."""

    size: Size
    width: Annotated[int, at_least(2), "the bytes of a line, with its newline"] = 100
    seed: Seed = 0

    def writer(self, output: Output, context: Context) -> _Writer:
        total, step = max(self.size // self.width, 1), max(MIB // self.width, 1)

        def text(piece: int) -> Array:
            shape = min(step, total - piece * step), self.width
            lines = np.random.default_rng([self.seed, piece]).integers(33, 127, shape, np.uint8)
            lines[:, -1] = ord("\n")
            return lines.reshape(-1)

        return _of_text(ceil_div(total, step), text, output, context)


def generate(data: Matrix | Words | Lines, path: str, engine: Engine, world: World) -> None:
    def plan(inputs: Inputs, output: Output, context: Context) -> Plan:
        writer = data.writer(output, context)
        pieces, step = range(writer.pieces), PIECES_HELD * len(context.mappers)
        shares = [pieces[first : first + step] for first in pieces[::step]] or [pieces]
        return Plan([_Generate(share, writer, output, context) for share in shares])

    if not isinstance(data, Matrix) and not path.lower().endswith(".txt"):
        raise UsageError(f"{path}: this job writes .txt")
    request = Request("generate", [], asdict(data), path, time.monotonic())
    drive(plan, "matrix", [], Call(request, engine, world, Monitor(world, request, engine)))
