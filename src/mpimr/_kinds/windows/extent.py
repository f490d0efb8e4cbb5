"""A window's size, stride and padding as users spell them, and the axes that they mean."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Shape
from mpimr._base.units import show_shape
from mpimr._ext.parse import MAX_SIDE
from mpimr._kinds.windows.axis import Axis

MAX_PADDING = 1024  # or the window, if that is larger
ALL = None  # as a window's size: the whole axis

# A size for each axis, by its name or by its place from the end. A lone size has the key "".
Sizes = dict[str | int, int | None]


class Extent(NamedTuple):
    window: Sizes
    stride: Sizes
    padding: Sizes | None  # None keeps the shape
    ceil: bool
    is_disjoint: bool  # whether a stride that is not given is the window, or 1

    @classmethod
    def parse(
        cls, window: Any, stride: Any, padding: Any, ceil: bool, is_disjoint: bool
    ) -> "Extent":
        sizes = _parse("--window", window, 1)
        is_same = isinstance(padding, str) and padding == "same"
        return cls(
            dict.fromkeys((-2, -1), sizes[""]) if "" in sizes else sizes,
            {} if stride is None else _parse("--stride", stride, 1),
            None if is_same else _parse("--padding", padding, 0),
            ceil,
            is_disjoint,
        )

    @property
    def wanted(self) -> tuple[str, ...]:
        """The names that an array's axes must have, or else an empty name for each axis."""
        keys = [key for key in {**self.window, **self.stride, **(self.padding or {})} if key != ""]
        return tuple(key for key in keys if isinstance(key, str)) or ("",) * len(keys)

    @property
    def is_planar(self) -> bool:
        """Whether it means the same two axes in any array."""
        return self.wanted == ("", "") and ALL not in self.window.values()

    def fit(self, shape: Shape, names: Sequence[str]) -> tuple[tuple[Axis, ...], tuple[bool, ...]]:
        """The array's last axes, from the first that is covered; and which are taken whole."""
        window = {_find(key, shape, names): size for key, size in self.window.items()}

        def spread(sizes: Sizes) -> dict[int, Any]:
            if "" in sizes:  # for each axis that the window covers
                return dict.fromkeys(window, sizes[""])
            return {_find(key, shape, names): size for key, size in sizes.items()}

        stride, padding = spread(self.stride), spread(self.padding or {})
        covered = range(min(-2, *window, *stride, *padding), 0)
        axes = (
            self._axis(size, stride.get(at), padding.get(at, 0))
            if (size := window.get(at, 1))
            else Axis(shape[at], shape[at])
            for at in covered
        )
        return tuple(axes), tuple(window.get(at, 1) is ALL for at in covered)

    def _axis(self, window: int, stride: int | None, padding: int) -> Axis:
        stride = stride or (window if self.is_disjoint else 1)
        if padding > max(window, MAX_PADDING):
            raise UsageError(f"--padding is at most {MAX_PADDING}, or the window if that is larger")
        if self.padding is not None:
            return Axis(window, stride, padding, padding, self.ceil)
        if stride != 1:
            raise UsageError("--padding same needs --stride 1; give the padding as a number")
        return Axis(window, 1, (window - 1) // 2, window // 2, self.ceil)


def _find(key: str | int, shape: Shape, names: Sequence[str]) -> int:
    """An axis's place from the end."""
    if isinstance(key, int):
        if -key > len(shape):
            raise Error(
                f"the window covers more axes than the input has, which is {show_shape(shape)}"
            )
        return key
    for found in (names, [name.casefold() for name in names]):
        if found.count(key := key if found is names else key.casefold()) == 1:
            return found.index(key) - len(names)
    if not names:
        raise Error(f"the axes of the input have no names, such as {key}; give sizes, as in 3x5x5")
    listed = ", ".join(map("{}={}".format, names, shape))
    raise Error(f"the input has no axis {key}; its axes are {listed}")


def _parse(flag: str, value: Any, least: int) -> Sizes:
    def size(given: Any) -> int | None:
        if isinstance(given, str) and given.strip().lower() == "all" and flag == "--window":
            return ALL
        number = int(given) if isinstance(given, str) else operator.index(given)
        if not least <= number <= MAX_SIDE:
            shown = show_shape([each for _, each in pairs] * (1 + (len(pairs) == 1)))
            raise UsageError(
                f"{flag} is from {least} to {MAX_SIDE}, not {value if is_named else shown}"
            )
        return number

    is_named = isinstance(value, Mapping) or (isinstance(value, str) and "=" in value)
    pairs: list[Any]
    try:
        if isinstance(value, Mapping):
            pairs = [(name.strip(), given) for name, given in value.items()]
        elif is_named:
            pairs = [[*map(str.strip, each.split("="))] for each in value.split(",")]
        else:
            sides = re.split("[xX\u00d7,]", value) if isinstance(value, str) else value
            sides = sides if isinstance(sides, Sequence) else [sides]
            pairs = [*enumerate(sides, -len(sides))] if len(sides) != 1 else [("", sides[0])]
        sizes: Sizes = {key: size(given) for key, given in pairs}
        if sizes and len(sizes) == len(pairs) and not (is_named and "" in sizes):
            return sizes
    except (AttributeError, TypeError, ValueError):
        pass
    raise UsageError(
        f"{flag} takes a whole number, or ROWSxCOLS such as 5x3, or more sizes, or names such as "
        f"lat=4,lon=4, not {value!r}"
    )
