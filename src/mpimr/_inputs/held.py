"""Other libraries' objects as inputs: a table of Arrow's, and a `DataArray` of xarray's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from mpimr._arrays.cf import current, plain, public
from mpimr._arrays.decoding import MARKERS, PACKING, Decoding, decoded
from mpimr._arrays.labels import Coordinate, Labels
from mpimr._arrays.source import ArraySource
from mpimr._arrays.stored import HeldArray
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, cut
from mpimr._engine.splits import Split
from mpimr._inputs.values import Values
from mpimr._tables.table import Table


class HeldTable(Table):
    format = "a table in memory"

    def __init__(self, given: Values) -> None:
        self._table, self.path = given.values, given.name
        self.names = [n for n in self._table.column_names if not n.startswith("__index_level_")]
        self.rows, self.size = len(self._table), self._table.nbytes
        self.stored_types = {field.name: field.type for field in self._table.schema}
        self._row_size = max(self.size // max(self.rows, 1), 8)

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([self.rows], context, self._row_size)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        from mpimr._formats.parquet import library
        from mpimr._formats.parquet.columns import column_for

        kinds = [each.kind if each else None for each in map(self.wanted.get, self.names)]
        start, part = split.start, self._table[split.start : split.stop].select(self.names)
        for batch in filter(len, part.to_batches(context.budget.batch // self._row_size + 1)):
            # Copies, since a mapper may change them.
            columns = [
                column.copy()
                for column in map(column_for, map(library.decoded, batch.columns), kinds)
            ]
            yield self.batch(start, columns)
            start += len(batch)
            context.trace.advance(len(batch) * self._row_size)
            context.poll()


def labelled_array(given: Values) -> ArraySource:
    """Applies any marker and packing that xarray has left in the attributes, as rioxarray does."""
    from xarray.conventions import encode_cf_variable

    array = given.values
    held, attributes = HeldArray(given.name, np.asarray(array)), plain(array.attrs.items())
    # A valid range is left out: it may be of the packed values, which xarray has unpacked.
    pending = {
        n: value for n, value in attributes.items() if n in (*MARKERS, *PACKING, "_Unsigned")
    }
    decoding = Decoding.of(pending, held.dtype)
    if held.dtype.kind == "f" and not np.isnan(decoding.markers).any():
        decoding = replace(decoding, markers=(*decoding.markers, np.nan))
    source = decoded(held, decoding)
    labels = Labels(tuple(map(str, array.dims)), str(array.name or "result"), current(attributes))
    for name, coordinate in array.coords.items():
        (variable := coordinate.variable.to_base_variable().copy(deep=False)).encoding = {}
        stored = encode_cf_variable(variable, name=name)
        axes, load = tuple(map(str, stored.dims)), partial(np.asarray, stored.values)
        labels.coordinates[str(name)] = Coordinate(str(name), axes, load, public(stored.attrs))
    if mapping := labels.attributes.pop("grid_mapping", array.encoding.get("grid_mapping")):
        labels.attributes.update({"grid_mapping": mapping} if mapping in array.coords else {})
    source.labels = labels
    return source
