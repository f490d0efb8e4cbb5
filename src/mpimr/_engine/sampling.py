"""Picks pieces of a large input, spread evenly over it, to be mapped before all the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from mpimr._base.units import KIB, clamp
from mpimr._engine.context import Context
from mpimr._engine.splits import Split, gaps

Piece = tuple[int, int, int]  # an input, and a range of its units
LEAST_PIECE = 8 * KIB


def pick_pieces(splits: Iterable[Split], context: Context) -> list[Piece] | None:
    """None if a small part of the input cannot stand for all of it."""
    known: list[Split] = []
    for split in splits:
        if type(split) is not Split:  # one that is found only by reading all that comes before
            return None
        known.append(split)
    total, ranks = sum(split.size for split in known), context.world.size
    size = min(total // 64, context.budget.total * len(context.mappers) // 16)
    # If the input is in order, all that lies between two pieces becomes one partition.
    least = 16 if context.prefetches else 256  # in a store, each piece costs a request
    wanted = clamp(8 * total // context.budget.partition, least, 4096)
    count = max(min(size // LEAST_PIECE, wanted), 8 * ranks)
    if any(split.whole for split in known):
        count = 4 * ranks
    picked: list[Split] = []
    before, mark = 0, total // (2 * count)
    for split in known:
        while mark < before + split.size:
            start = split.start + (split.stop - split.start) * (mark - before) // split.size
            piece = split if split.whole else split.part(start, split.stop).divide(size // count)[0]
            if not (picked and picked[-1].input == piece.input and picked[-1].stop > piece.start):
                picked.append(piece)
            mark += total // count + 1
        before += split.size
    is_small = 0 < sum(piece.size for piece in picked) <= total // 8
    return [(piece.input, piece.start, piece.stop) for piece in picked] if is_small else None


def select(splits: Iterable[Split], pieces: list[Piece], inside: bool) -> Iterator[Split]:
    """The parts of the splits that lie inside the pieces, or else outside them."""
    ranges: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for input, start, stop in sorted(pieces):
        ranges[input].append((start, stop))
    for split in splits:
        parts = [*gaps(ranges[split.input], split.start, split.stop)]
        for start, stop in gaps(parts, split.start, split.stop) if inside else parts:
            yield split if (start, stop) == (split.start, split.stop) else split.part(start, stop)
