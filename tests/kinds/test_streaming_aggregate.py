"""`-reducer aggregate`."""

import random
import statistics
from collections import Counter

import pytest
from streaming_harness import COMPARATOR, TINY, failure, stream


def aggregated(name, values, **options):
    content = "".join(f"{name}:k\t{value}\n" for value in values)
    (found,) = stream(content, reducer="aggregate", **options)
    return found.decode().removeprefix("k\t").removesuffix("\n")


@pytest.mark.parametrize("engine", [{}, TINY, TINY | {"no_combine": True}])
def test_each_aggregator(engine):
    numbers = [random.Random(n % 300).randrange(-(2**55), 2**55) for n in range(1000)]
    texts = [*map(str, numbers)]
    expected = {
        "LongValueMax": max(numbers),
        "LongValueMin": min(numbers),
        "LongValueSum": sum(numbers),
        "StringValueMax": max(texts),
        "StringValueMin": min(texts),
        "UniqValueCount": len({*texts}),
    }
    content = "".join(f"{name}:{name}:é\t{text}\n" for text in texts for name in expected)
    (found,) = stream(content, mapper="cat", reducer="aggregate", **engine)
    assert found.decode() == "".join(f"{name}:é\t{value}\n" for name, value in expected.items())


@pytest.mark.parametrize("engine", [{}, TINY])
def test_a_histogram(engine):
    words = random.Random(1).choices("abcdef", range(1, 7), k=2000)
    counts = sorted((Counter(words) + Counter(a=1000)).values())
    found = aggregated("ValueHistogram", [*words, "a\t1000"], **engine).split("\t")
    assert found[:5] == [*map(str, [6, counts[0], counts[3], counts[-1], 500.0])]
    assert float(found[5]) == pytest.approx(statistics.pstdev(counts), rel=1e-14)


@pytest.mark.parametrize(
    "values, expected",
    [
        ([1, 2], "3.0"),
        ([9999999, 1], "1.0E7"),
        ([-12345678.5], "-1.23456785E7"),
        ([0.001], "0.001"),
        ([2**-10], "9.765625E-4"),
        ([1e100, *[0.1] * 1000, -1e100], "100.0"),
        (["-Infinity", 1], "-Infinity"),
        (["-Infinity", "Infinity"], "NaN"),
    ],
)
def test_doubles_are_summed_exactly_and_spelled_as_in_java(values, expected):
    assert aggregated("DoubleValueSum", values, **TINY) == expected


def test_strings_compare_as_in_java():
    assert aggregated("StringValueMax", ["\uff21", "\U0001f600"]) == "\uff21"


def test_with_a_comparator_and_a_separator():
    define = [COMPARATOR, "mapred.text.key.comparator.options=-r"]
    define += ["mapred.textoutputformat.separator=,"]
    content = "LongValueSum:a\t1\nLongValueSum:b\t2\nLongValueSum:a\t3\n"
    assert stream(content, reducer="Aggregate", combiner="false", define=define) == [b"b,2\na,4\n"]


@pytest.mark.parametrize(
    "line, message",
    [
        ("word\t1", "the key 'word'; it takes NAME:KEY, with one of LongValueSum"),
        ("LongSum:a\t1", "the key 'LongSum:a'"),
        ("LongValueSum:a\t1.5", "values of 'LongValueSum:a'"),
        ("DoubleValueSum:a", "values of 'DoubleValueSum:a'"),
    ],
)
def test_bad_records(line, message):
    assert message in failure(line, reducer="aggregate")
