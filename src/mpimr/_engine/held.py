"""A batch of rows that is kept for later as the buffers of its columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpimr._base.types import Array, Column, Field, mask_of, raw_of, with_mask
from mpimr._engine.blob import Blob
from mpimr._engine.spool import Spool
from mpimr._ext.lists import Lists
from mpimr._ext.objects import Objects
from mpimr._ext.text import Text


class HeldBatch(NamedTuple):
    rows: int
    traits: list[list[int]]  # of each column: its widest string, and whether one has a NUL
    # Each column has two: its values, and its items' sizes in the narrowest type that holds them.
    # Masks follow, if any column has one.
    blobs: Sequence[Blob]

    @classmethod
    def of(cls, columns: Sequence[Column], spool: Spool) -> "HeldBatch":
        """Copies the columns."""
        parts, traits, masks = [], [], [*map(mask_of, columns)]
        for column, mask in zip(columns, masks, strict=True):
            data, sizes = _flatten(column, mask)
            widest = int(sizes.max(initial=0))
            parts += [data, sizes.astype(np.min_scalar_type(widest))]
            is_text = isinstance(column, Text | Objects)
            traits.append([widest, not data.all()] if is_text else [0, 0])
        if any(mask is not None for mask in masks):
            parts += [np.empty(0) if mask is None else np.ascontiguousarray(mask) for mask in masks]
        return cls(len(columns[0]), traits, [spool.keep(part.view(np.uint8)) for part in parts])

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)

    def value_sizes(self) -> list[int]:
        """The bytes of each column's values."""
        return [blob.size for blob in self.blobs[: 2 * len(self.traits) : 2]]

    def masked(self) -> list[bool]:
        """Whether each column has a missing value."""
        masks = self.blobs[2 * len(self.traits) :]
        return [blob.size > 0 for blob in masks] or [False] * len(self.traits)

    def buffers(self, column: int) -> tuple[Array, Array, Array | None]:
        """A column's values as bytes, its items' sizes if they vary, and any mask."""
        data, sizes = map(_read, self.blobs[2 * column : 2 * column + 2])
        masks = self.blobs[2 * len(self.traits) :]
        mask = _read(masks[column]).view(bool) if masks and masks[column].size else None
        width = len(sizes) // max(self.rows, 1) or 8
        return data, sizes.view(f"u{width}").astype(np.int64), mask

    def columns(self, fields: Sequence[Field]) -> list[Any]:
        return [self.column(*column) for column in enumerate(fields)]

    def column(self, number: int, field: Field) -> Column:
        """It shares the blobs' memory, unless they have spilled."""
        data, sizes, mask = self.buffers(number)
        if not field.is_array:
            return field.column(
                Text.packed(data, 8 * sizes if field.is_list else sizes, False, mask)
            )
        return with_mask(data.view(field.dtype).reshape(self.rows, *field.shape), mask)


def _read(blob: Blob) -> Array:
    return blob.read(0, blob.size)


def _flatten(column: Column, mask: Array | None) -> tuple[Array, Array]:
    """Its values end to end, and any sizes of its items. A missing one is empty, NaN or 0."""
    if isinstance(column, np.ndarray):
        values = np.array(column, order="C", copy=None if mask is None else True)
        if mask is not None:
            values[mask] = np.nan if values.dtype.kind == "f" else 0
        return values.reshape(-1), np.empty(0)
    raw = raw_of(column)
    if mask is not None:
        raw = Text(raw.data, raw.spans * ~mask[:, None])
    return raw.joined(), raw.sizes() // 8 if isinstance(column, Lists) else raw.sizes()
