"""Guesses which boxes of an array will be read next, so that a store can be asked ahead."""

import operator
from collections.abc import Iterator

from mpimr._base.boxes import box_at, corner_of, overlap, shape_of
from mpimr._base.types import Box, Shape


class Course:
    """A reader mostly keeps to one step for a run of boxes, jumps, and makes a like run again."""

    MOST = 64  # boxes ahead

    def __init__(self) -> None:
        self._corner: Shape = ()
        self._move: Shape = ()  # from the box before
        self._step: Shape = ()  # a move that was made twice in a row
        self._run = self._last_run = 0  # in steps

    def boxes_from(self, box: Box, shape: Shape) -> Iterator[Box]:
        """The box, and the likely ones after it."""
        move = tuple(map(operator.sub, corner_of(box), self._corner))
        if move == self._step:
            self._run += 1
        elif move == self._move:
            self._step, self._run, self._last_run = move, 2, 0
        else:
            self._run, self._last_run = 0, self._run
        self._corner, self._move = corner_of(box), move
        yield box
        for _ in range(self._horizon() if any(self._step) else 0):
            box = box_at([*map(operator.add, corner_of(box), self._step)], shape_of(box))
            if not all(inside := tuple(map(overlap, box, map(range, shape)))):
                return
            yield inside

    def _horizon(self) -> int:
        """It moves in leaps, so that small chunks can be fetched many to a request."""
        if (beyond := self._run - self._last_run) <= 0:
            return min(-beyond, self.MOST - self._run % (self.MOST // 2))
        leap = min(1 << (beyond.bit_length() - 1), self.MOST // 2)
        return 2 * leap - beyond % leap - 1
