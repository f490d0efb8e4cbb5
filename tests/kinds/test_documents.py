"""`mr.documents()`: what is read is written back, in any format."""

import json
import os
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import load, pages, run, save
from hypothesis import given, settings
from hypothesis import strategies as st

import mpimr as mr
from harness import on_two_ranks_in_ci, stops
from mpimr._ext.json_values import decode, encode
from mpimr._ext.text import Text
from mpimr._output import parts, streamed

copy = mr.job(input=mr.documents(), sort=False)(lambda document: [(None, document)])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)
SCALARS |= st.text(st.characters(), max_size=70)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
ODD = (
    '{"z":1.10,"a":{"y":[1e2,0.1234567890123456789012,-0.0,1E400,0.00001],"b":{}},'
    '"n":123456789012345678901234567890,"t":"é\\n\\"\\u0001\\ud800","e":[],"f":null}\n'
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES, st.booleans())
def test_json_is_pythons(value, is_ascii):
    ours = encode(value)
    plain = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    assert ours == plain.encode(errors="backslashreplace")
    theirs = json.dumps(value, ensure_ascii=is_ascii).encode(errors="backslashreplace")
    assert decode(Text.of([ours, theirs])) == [json.loads(ours), json.loads(theirs)]


def test_json_that_is_cut_short_is_never_read():
    for size in range(1, len(line := ODD.strip().encode())):
        with pytest.raises(ValueError, match=r"line 1|decode"):
            decode(Text.of([line[:size]]))


@on_two_ranks_in_ci
@pytest.mark.parametrize("between", ["a.jsonl.zst", "a.h5", "parts/*.jsonl.gz"])
def test_order_nesting_and_digits_are_kept(between, ranks):
    Path("in.jsonl").write_text(text := (ODD + "{}\n") * 40)
    first = run(copy, "in.jsonl", output=between, ranks=ranks, split_size=100)
    assert [*first.read()["document"][1::2]] == [{}] * 40
    run(copy, first)
    assert Path("out.jsonl").read_text() == text


def test_as_people_save_it():
    Path("in.jsonl").write_bytes(b'\xef\xbb\xbf{"a": 1}\r\n\r\n  {"a" : 2} \r\n{"a":3}')
    Path("empty.jsonl").touch()
    run(copy, "empty.jsonl", "in.jsonl")
    assert load("out.jsonl") == [{"a": 1}, {"a": 2}, {"a": 3}]


@pytest.mark.parametrize("line", ['{"a": 1', "[1]", '{"a": "\xff"}', '{"a":' + "[" * 200])
def test_a_broken_line(line):
    Path("in.jsonl").write_text(f'{{"a": 1}}\n{line}\n{{"a": 3}}\n', "latin-1")
    with stops("in.jsonl:2"):
        run(copy, "in.jsonl")
    assert run(copy, "in.jsonl", max_bad_records=1).counters["bad_records"] == 1
    assert load("out.jsonl") == [{"a": 1}, {"a": 3}]


def test_other_files_are_refused():
    Path("in.csv").write_text("a,b\n1,2\n")
    with stops("in.csv is neither JSON lines nor Parquet"):
        run(copy, "in.csv")


@on_two_ranks_in_ci
@pytest.mark.parametrize("output", ["out.parquet", "out/*.parquet"])
def test_parquet_keeps_the_nesting(output, ranks):
    documents = [
        {
            "id": n,
            "meta": {"tags": ["a"] * (n % 3), "at": {"x": n / 2 or 0}},
            "any": [n, "x"][n % 2],
        }
        for n in range(300)
    ]
    documents[-1]["late"] = 2**62
    result = run(copy, save(documents), output=output, ranks=ranks, memory_per_rank="64K")
    expected = [document | {"late": document.get("late")} for document in documents]
    assert [*result.read()["document"]] == expected
    path = output.replace("out/", "out/part-")
    found = duckdb.sql(f"select sum(meta.at.x), sum(len(meta.tags)), max(late) from '{path}'")
    assert found.fetchall() == [(sum(range(300)) / 2, 300, 2**62)]


def test_parquet_keeps_the_types_that_json_lacks():
    table = pa.table(
        {
            "at": pa.array([datetime(2020, 1, 2, 3, tzinfo=UTC), None], pa.timestamp("ns", "UTC")),
            "day": [date(2020, 1, 2), None],
            "small": pa.array([1, None], pa.int8()),
            "score": pa.array([0.1, 2], pa.float32()),
            "price": [Decimal("1.10"), Decimal("123456789012345678.25")],
            "meta": [{"tags": ["a"]}, None],
            "vector": pa.array([[0.1], []], pa.list_(pa.float32())),
            "counts": pa.array([{"a": 1}, {}], pa.map_(pa.string(), pa.int8())),
            "unset": pa.array([None, None], pa.string()),
        }
    )
    pq.write_table(table, "in.parquet")
    run(copy, "in.parquet", output="out.parquet")
    assert pq.read_table("out.parquet").equals(table)
    run(copy, "in.parquet", output="out.parquet", limit=1)
    assert pq.read_table("out.parquet").equals(table[:1])
    changed = mr.job(input=mr.documents(), sort=False)(
        lambda d: [(None, d | {"small": 0.5, "day": "x"})]
    )
    run(changed, "in.parquet", output="out.parquet")
    assert pq.read_table("out.parquet", columns=["small", "day"]).to_pylist()[0] == {
        "small": 0.5,
        "day": "x",
    }


def test_a_batch_passes_documents_on_unparsed():
    lines = ['{"a": {"b": "x\\n"}}\n', '{"a": {"b": "long"}}\n', '{"a.b": "\\ud800"}\n']
    Path("in.jsonl").write_text("".join(lines))

    @mr.job(input=mr.documents(), batch=True, sort=False)
    def longer(documents):
        assert documents[0] == {"a": {"b": "x\n"}}
        yield None, documents[documents.texts("a.b").sizes() > 2]

    run(longer, "in.jsonl")
    assert Path("out.jsonl").read_text() == "".join(lines[1:])


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz"])
def test_long_runs_become_parts_at_once(suffix, monkeypatch):
    monkeypatch.setattr(parts, "SMALLEST_PART", 30_000)
    monkeypatch.setattr(streamed, "BUFFER", 8192)
    documents = pages(200)
    for name, some in enumerate(
        [slice(2), slice(2, 90), slice(90, 93), slice(93, 95), slice(95, 200)]
    ):
        save(documents[some], f"in/{name}.jsonl")
    options = {"output": f"out/*.{suffix}", "memory_per_rank": "256K", "split_size": "1M"}
    run(copy, "in", **options)
    assert load("out") == documents
    assert len([*Path("out").glob("part-*")]) == 4
    with stops("ZeroDivisionError"):
        run(
            mr.job(input=mr.documents(), sort=False)(
                lambda d: [(None, d | {"x": 1 / (d["id"] - 199)})]
            ),
            "in",
            **options,
        )
    assert (load("out"), sorted(os.listdir())) == (documents, ["in", "out"])


@pytest.mark.parametrize("options", [{}, {"max_bad_records": 1}])
def test_edits_in_a_batch_count(options):
    @mr.job(input=mr.documents(), batch_size=3, sort=False)
    def edited(documents):
        for document in documents[1:]:
            document["n"] += 10
        documents[0]["first"] = True
        yield None, documents

    run(edited, save({"n": n} for n in range(3)), **options)
    assert load("out.jsonl") == [{"n": 0, "first": True}, {"n": 11}, {"n": 12}]


@pytest.mark.parametrize("format", ["parquet", "json"])
def test_the_keys_of_folders_are_kept(format):
    rows = "from values ('a', 'en', 7), ('b', 'fr', 8) t(text, lang, year)"
    duckdb.sql(f"copy ({rows}) to 'in' (format {format}, partition_by (lang, year))")
    run("dedup", "in")
    assert load("out.jsonl") == [
        {"text": "a", "lang": "en", "year": 7},
        {"text": "b", "lang": "fr", "year": 8},
    ]


def test_parquet_refuses_half_of_a_character():
    with stops("half of a character"):
        run(copy, save([{"text": "a\ud83d"}]), output="out.parquet")


def test_parquet_loses_no_digits():
    Path("in.jsonl").write_text(
        '{"a":[12345678901234567890.12],"b":0.10000000000000001,"c":1.50}\n'
    )
    run(copy, run(copy, "in.jsonl", output="a.parquet"))
    assert Path("out.jsonl").read_text() == '{"a":[12345678901234567890.12],"b":0.1,"c":1.5}\n'
