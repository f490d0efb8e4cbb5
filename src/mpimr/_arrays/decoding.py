"""From stored values to those that they stand for: gaps, packing and scales."""

import math
from dataclasses import replace

import numpy as np

from mpimr._arrays.hints import HOLES
from mpimr._arrays.labels import Attributes
from mpimr._arrays.source import ArraySource
from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error, Replan
from mpimr._base.types import Array, Box, DType

PACKING = "scale_factor", "add_offset"
MARKERS = "_FillValue", "missing_value"
_ANY = -math.inf, math.inf


@quick_dataclass
class Decoding:
    """Gives `stored * scale + offset` in floats, and NaN for a value that means no data."""

    markers: tuple[float, ...] = ()
    valid: tuple[float, float] = _ANY  # the least and the greatest stored value
    packing: tuple[Array, ...] = ()  # a scale and an offset, whose type the result takes
    is_unsigned: bool = False

    @classmethod
    def of(cls, attributes: Attributes, stored: DType) -> "Decoding":
        """By the conventions of CF."""

        def numbers(name: str) -> Array:
            values = np.ravel(attributes.get(name, []))
            try:
                return values if values.dtype.kind in "iuf" else values.astype(float)
            except ValueError:
                raise Error(f"the attribute {name} is {attributes[name]!r}, not a number") from None

        is_unsigned = str(attributes.get("_Unsigned")).lower() == "true" and stored.kind == "i"
        scale, offset = (numbers(name)[:1] for name in PACKING)
        dtype = np.result_type(np.float32, *(each for each in (scale, offset) if each.size))
        packing = np.array([*scale, 1][0], dtype), np.array([*offset, 0][0], dtype)
        is_packed, valid = bool(scale.size or offset.size), [*_ANY]
        for side, name in enumerate(("valid_min", "valid_max")):
            for limit in np.append(numbers("valid_range")[side:], numbers(name))[:1]:
                valid[side] = limit.item()
                if is_unsigned and limit < 0:
                    valid[side] += 256**stored.itemsize
        limits = map(numbers, ("valid_range", "valid_min", "valid_max"))
        if (
            is_packed
            and stored.kind != "f"
            and any(it.size and it.dtype.kind == "f" for it in limits)
        ):
            # Limits that are floats, unlike the stored values, are of the unpacked ones.
            low, high = sorted((limit - float(packing[1])) / float(packing[0]) for limit in valid)
            valid = [low - 0.5, high + 0.5]
        markers = {repr(it): it for name in MARKERS for it in numbers(name).tolist()}  # NaN too
        return cls((*markers.values(),), (valid[0], valid[1]), packing * is_packed, is_unsigned)

    @property
    def has_gaps(self) -> bool:
        return bool(self.markers) or self.valid != _ANY

    @property
    def is_only_marker(self) -> bool:
        """Whether the stored values will do, with one of them taken for no data."""
        is_plain = not self.packing and not self.is_unsigned and self.valid == _ANY
        return is_plain and len(self.markers) < 2

    def dtype(self, stored: DType) -> DType:
        return np.result_type(np.float32, stored, *self.packing)

    def __call__(self, stored: Array) -> Array:
        """It may reuse the array."""
        numbers = stored.view(f"u{stored.itemsize}") if self.is_unsigned else stored
        with np.errstate(over="ignore", invalid="ignore"):
            tests = [(stored if it < 0 else numbers) == it for it in self.markers if it == it]
            low, high = self.valid
            tests += [numbers < low] if low > -math.inf else []
            tests += [numbers > high] if high < math.inf else []
            values = numbers.astype(self.dtype(stored.dtype), copy=not stored.flags.writeable)
            if self.packing:
                values *= self.packing[0]
                values += self.packing[1]
        for is_gap in tests:
            np.copyto(values, np.nan, where=is_gap)
        return values


class ArrayView(ArraySource):
    """Another array's values in another form. It starts with all that is known of that array."""

    def __init__(self, source: ArraySource, dtype: DType | None = None) -> None:
        super().__init__(source.path, source.shape, dtype or source.dtype)
        self.source, self.grain, self.nodata = source, source.grain, source.nodata
        self.place, self.labels, self.marker = source.place, source.labels, source.marker
        self.format, self.siblings = source.format, source.siblings

    @property
    def stored(self) -> ArraySource:
        return self.source.stored


class Decoded(ArrayView):
    def __init__(self, stored: ArraySource, decoding: Decoding) -> None:
        super().__init__(stored, decoding.dtype(stored.dtype))
        self._decoding, self.nodata = decoding, math.nan if decoding.has_gaps else None
        self.marker = next(iter(decoding.markers), None)

    def mark(self, nodata: float) -> None:
        self._decoding = replace(self._decoding, markers=(nodata,), valid=_ANY)
        self.nodata, self.marker = math.nan, nodata

    def read_box(self, box: Box) -> Array:
        return self._decoding(self.source.read_box(box))


def decoded(stored: ArraySource, decoding: Decoding) -> ArraySource:
    if not decoding.is_only_marker:
        return Decoded(stored, decoding)
    stored.nodata = next(iter(decoding.markers), None)
    return stored


class Masked(Decoded):
    """Also NaN where a mask of the same shape has 0."""

    def __init__(self, stored: ArraySource, decoding: Decoding, mask: ArraySource) -> None:
        super().__init__(stored, decoding)
        self._mask, self.nodata = mask, math.nan

    def read_box(self, box: Box) -> Array:
        values = super().read_box(box)
        np.copyto(values, np.nan, where=self._mask.read_box(box) == 0)
        return values


class Unbroken(ArrayView):
    """Guesses that no cell has a `marker`, or 0 in a `mask`, so that integers stay integers."""

    def __init__(
        self, stored: ArraySource, marker: float | None = None, mask: ArraySource | None = None
    ) -> None:
        super().__init__(stored)
        self._marker, self._mask = marker, mask

    def mark(self, nodata: float) -> None:
        self.nodata, self._marker = nodata, None

    def read_box(self, box: Box) -> Array:
        values = self.source.read_box(box)
        is_marked = self._marker is not None and (values == self._marker).any()
        if is_marked or (self._mask and not self._mask.read_box(box).all()):
            raise Replan({HOLES: True})
        return values


class Scaled(ArrayView):
    """The values that a raster's counts stand for, by the scale and offset of each band."""

    def __init__(self, counts: ArraySource) -> None:
        assert counts.labels
        super().__init__(counts, counts.dtype if counts.dtype == np.float32 else np.dtype(float))
        self._scaling = np.array(counts.labels.scaling).T
        self.labels, self.marker = replace(counts.labels, scaling=()), None
        self.nodata = None if counts.nodata is None else math.nan

    def read_box(self, box: Box) -> Array:
        scale, offset = self._scaling
        if len(scale) > 1:
            scale, offset = self._scaling[:, box[-3].start : box[-3].stop, None, None]
        values = self.source.with_nan(self.source.read_box(box)) * scale + offset
        return values.astype(self.dtype, copy=False)
