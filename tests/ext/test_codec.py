"""Packed rows come back as they were, and sort as Python sorts them, with None last."""

from datetime import date, datetime

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mpimr._base.types import Field, as_list, with_mask
from mpimr._ext.codec import pack, unpack
from mpimr._ext.lists import Lists
from mpimr._ext.text import Text

INTEGERS = st.sampled_from([-(2**63), -1, 0, 1, 2**63 - 2, 2**63 - 1])
FLOATS = st.sampled_from([-np.inf, -1.5, 0.0, 5e-324, np.inf])
VALUES = {
    "int": INTEGERS,
    "float": FLOATS,
    "text": st.text("a\0\U0010ffff", max_size=10),
    "bytes": st.lists(st.sampled_from([b"\xff" * 4, b"\xff", b"\0", b"\1"])).map(b"".join),
    "date": st.sampled_from([date.min, date(1969, 12, 31), date.max]),
    "datetime": st.sampled_from([datetime.min, datetime(1970, 1, 1), datetime.max]),
    "ints": st.lists(INTEGERS, max_size=3),
    "floats": st.lists(FLOATS, max_size=3),
}


def column_of(field, items):
    if field.is_string:
        return Text.of(items, field.kind == "text")
    if field.is_list:
        return Lists.of(items, field.dtype)
    values = np.array([0 if item is None else item for item in items], field.dtype)
    return with_mask(values, np.array([item is None for item in items]))


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from([*VALUES]), min_size=1, max_size=3))
    row = st.tuples(*(st.none() | VALUES[kind] for kind in kinds))
    return [*map(Field, kinds)], draw(st.lists(row, min_size=1, max_size=12))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(tables())
def test_rows_return_and_sort(table):
    fields, rows = table
    packed = pack([*map(column_of, fields, map(list, zip(*rows, strict=True)))], len(rows))
    assert [*zip(*map(as_list, unpack(packed, fields)), strict=True)] == rows
    assert as_list(unpack(packed, fields[:1], len(fields) == 1)[0]) == [row[0] for row in rows]
    by_bytes = [rows[i] for i in sorted(range(len(rows)), key=packed.__getitem__)]
    assert by_bytes == sorted(rows, key=lambda row: [(v is None, v) for v in row])


def test_a_missing_value_packs_alike_in_every_type():
    fields = [*map(Field, VALUES), Field("none"), Field("float", (2, 3))]
    assert len({pack([field.missing(1)], 1)[0] for field in fields}) == 1
