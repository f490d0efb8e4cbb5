"""What counts as equal, and what a comparison finds."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from mpimr._base.options import convert_fields
from mpimr._base.types import Array

SHOWN = 10  # mismatches


def _bound(value: Any) -> float:
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError("a number from 0 up, such as 1e-9")


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Numbers agree if |a - b| <= atol + rtol * max(|a|, |b|). NaN agrees with NaN."""

    rtol: Annotated[float, _bound, "numbers may differ by this share of the larger"] = 0.0
    atol: Annotated[float, _bound, "and by this much more, for values near zero"] = 0.0

    def __post_init__(self) -> None:
        convert_fields(self)

    def __bool__(self) -> bool:
        return bool(self.rtol or self.atol)

    def admits(self, a: float, b: float) -> bool:
        if a == b or (a != a and b != b):
            return True
        return bool(self) and abs(a - b) <= self.atol + self.rtol * max(abs(a), abs(b)) < math.inf

    def admits_each(self, a: Array, b: Array) -> Array:
        with np.errstate(all="ignore"):
            same = (a == b) | ((a != a) & (b != b))
            if (a.dtype.kind == "f") != (b.dtype.kind == "f"):  # == has rounded the integers
                whole, real = (b, a) if a.dtype.kind == "f" else (a, b)
                same &= real.astype(whole.dtype) == whole
            if not self or same.all():
                return same
            a, b = a.astype(np.float64), b.astype(np.float64)
            allowed = self.atol + self.rtol * np.maximum(abs(a), abs(b))
            return same | ((abs(a - b) <= allowed) & np.isfinite(allowed))


@dataclass(frozen=True)
class Verdict:
    contents: tuple[str, str]  # of A and of B, such as "a 3x4 matrix"
    differences: list[str]  # lines to show; none if the results agree

    @property
    def agree(self) -> bool:
        return not self.differences
