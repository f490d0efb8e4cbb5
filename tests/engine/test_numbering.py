"""Numbers of keys against a dict, on both sides of every change of table."""

import numpy as np
import pytest

from mpimr._base.types import as_list, take, with_mask
from mpimr._base.units import GIB
from mpimr._engine.context import Budget
from mpimr._engine.numbering import Dictionary, Numbering, pack_keys
from mpimr._ext.text import Text

RANDOM = np.random.default_rng(0)
LEAST, GREATEST = -(2**63), 2**63 - 1


def words(shortest, longest, count=3000):
    sizes = RANDOM.integers(shortest, longest + 1, count // 3)
    pool = [bytes(RANDOM.integers(0, 3, size, np.uint8)) for size in sizes]
    return Text.of([pool[i] for i in RANDOM.integers(len(pool), size=count)])


def ints(low, high):
    return RANDOM.integers(low, high, 3000, endpoint=True)


BATCHES = {
    "dense": [ints(-500, 500), ints(-900, 100)],
    "ascending": [np.arange(n, n + 3000) for n in range(0, 30_000, 2500)],
    "descending": [np.arange(n, n - 3000, -1) for n in range(0, -30_000, -2500)],
    "dense, then far apart": [ints(0, 900), ints(LEAST, GREATEST), ints(0, 1800)],
    "dense, then missing": [ints(0, 90), with_mask(ints(0, 99), ints(0, 9) == 0), ints(0, 200)],
    "the greatest": [ints(GREATEST - 99, GREATEST), ints(GREATEST - 999, GREATEST)],
    "the least": [ints(LEAST, LEAST + 99)],
    "dates": [ints(0, 900).astype("M8[D]"), ints(0, 10**6).astype("M8[D]")[::2]],
    "short, then longer": [words(0, 11), words(12, 27), words(0, 60), words(0, 11)],
    "long": [words(26, 40), words(100, 101)],
}


@pytest.mark.parametrize("batches", BATCHES.values(), ids=BATCHES)
@pytest.mark.parametrize("at_once", [False, True])
def test_numbers(batches, at_once):
    numbering, expected = Numbering(Budget(GIB)), {}
    known = [batch[: len(batch) // 2] for batch in batches]
    if at_once:
        found = numbering.number_all([[batch] for batch in known])
    else:
        found = [numbering.number([batch], len(batch)) for batch in known]
    for batch, numbers in zip(known, found, strict=True):
        assert numbers.tolist() == [expected.setdefault(k, len(expected)) for k in as_list(batch)]
    packed = dict.fromkeys(key for batch in known for key in pack_keys([batch], len(batch)))
    assert [*numbering.keys(0, 7), *numbering.keys(7, 10**9)] == [*packed]

    expected.pop(None, None)
    for batch in batches:
        assert numbering.find([batch]).tolist() == [expected.get(k, -1) for k in as_list(batch)]


def test_no_integer_outside_the_index_is_found():
    numbering = Numbering(Budget(GIB), 3)
    numbering.number_all([[np.array([5, 6, 7])]])
    assert numbering.find([np.array([LEAST, 4, 5, 7, 8, GREATEST])]).tolist() == [
        -1,
        -1,
        0,
        2,
        -1,
        -1,
    ]


def test_a_dictionary_keeps_its_items_when_it_fills_up():
    dictionary = Dictionary(most=3)
    assert dictionary.encode(Text.of([b"b", b"a", b"b"])).tolist() == [0, 1, 0]
    assert dictionary.encode(Text.of([b"c", b"d"])) is None
    assert dictionary.items().tolist() == [b"b", b"a"]


@pytest.mark.parametrize("dtype", ["?", "u2", "i4", "f8", "M8[D]", "(2,)i8", "(3,)f8"])
@pytest.mark.parametrize("position", ["u1", "u2", "i4", "i8"])
def test_take(dtype, position):
    column, rows = np.zeros(100, dtype), np.array([99, 0, 5, 5, 1]).astype(position)
    column[...] = RANDOM.integers(0, 2 if dtype == "?" else 999, column.shape)
    np.testing.assert_array_equal(take(column, rows), column[rows], strict=True)
    with pytest.raises(IndexError):
        take(column, rows + 1)


def test_text_equals_a_word():
    text = Text.of(["a", "", None, "\u00e9", "ab"], True)
    assert (text == "a").tolist() == [True, False, False, False, False]
    assert (text == "").tolist() == [False, True, False, False, False]
    assert (text != "\u00e9").tolist() == [True, True, True, False, True]
