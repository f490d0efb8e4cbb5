"""The files that a Streaming job reads, and where their records end."""

import gzip
import random
from pathlib import Path

import pytest
from streaming_harness import hadoop, parts, stream, write

import mpimr as mr
from mpimr._cli.main import dispatch
from mpimr._kinds.streaming import records

BOM = b"\xef\xbb\xbf"
SEAMS = [{}, {"memory_per_rank": "16K"}, {"split_size": 7}]


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    monkeypatch.setattr(records, "_WINDOW", 3)


def mapped(content, **options):
    """The records in their order, from the plain file and from its gzip."""
    plain = b"".join(stream(content, reduce_tasks=0, **options))
    assert stream(gzip.compress(content), reduce_tasks=0, **options) == [plain]
    return plain


def test_a_mark_and_crlf_make_no_second_key():
    assert stream(BOM + b"a 1\r\na 1\r\n", mapper="cat", reducer="uniq -c") == [b"      2 a 1\t\n"]


@pytest.mark.parametrize("engine", SEAMS)
def test_cr_lf_and_crlf_end_a_line(engine):
    pieces = random.Random(1).choices([b"\r", b"\n", b"\r\n", b"abc", BOM], k=300)
    text = b"x" * 252 + b"\r\n" + b"".join(pieces) + b"last"  # that CR ends the first small chunk
    assert mapped(BOM + text, **engine) == b"".join(line + b"\n" for line in text.splitlines())


def test_a_mark_alone_is_no_record():
    assert mapped(BOM, split_size=1) == b""
    assert mapped(BOM + BOM + b"\r", split_size=1) == BOM + b"\n"


@pytest.mark.parametrize("role", ["mapper", "combiner", "reducer"])
def test_cr_ends_a_line_of_a_commands_output_too(role):
    script = r"""printf 'a\t1\rb\t2\r'; printf '9%%\rreporter:counter:a,b,3\r' >&2; sleep 0.02
        printf '\nc\t3\r\n'"""
    command = {role: f"sh {write('script', script)}"}
    result = mr.run("streaming", write("in", "a\n"), output="out", **command)
    assert parts() == [b"a\t1\nb\t2\nc\t3\n"] and result.counters["a.b"] == 3


@pytest.mark.parametrize("engine", SEAMS)
@pytest.mark.parametrize("delimiter", ["#", "\n\n", "aba", "</é>"])
def test_records_end_at_the_delimiter(delimiter, engine):
    pieces = random.Random(2).choices([delimiter, delimiter[0], delimiter[1:], "xyz"], k=200)
    text = "".join(pieces) + "last"
    define = f"textinputformat.record.delimiter={delimiter}"
    expected = "".join(f"{record}\n" for record in text.split(delimiter)).encode()
    assert mapped(BOM + text.encode(), define=define, **engine) == expected


def test_a_mapper_gets_a_delimited_record_unchanged():
    options = {"define": "textinputformat.record.delimiter=#", "mapper": r"tr '\r\n' RN"}
    assert mapped(b"a\r\nb##c#", **options) == b"aRNbNNcN\n"


def test_an_empty_file_has_a_mapper():
    write("in/a", ""), write("in/b", "1\n"), write("in/c", "")
    assert hadoop("-input in -mapper 'wc -l' -reducer NONE") == [b"1\n", b"0\n", b"0\n"]


def test_a_resumed_job_maps_an_empty_file_once():
    write("in/a", "1\n"), write("in/b", ""), write("in/c", "")
    mapper = "sh -c 'echo >> ran; [ $(wc -l < ran) != 3 ] && wc -l'"
    options = {"mapper": mapper, "checkpoint": "saved", "checkpoint_every": 0, "output": "out"}
    with pytest.raises(mr.Error, match="status 1, on in/c"):
        mr.run("streaming", "in", **options)
    mr.run("streaming", "in", **options)
    assert parts() == [b"0\t\n0\t\n1\t\n"] and Path("ran").read_text() == "\n" * 4


@pytest.mark.parametrize(
    "patterns, expected",
    [
        ("p[^0]", "p1 p2"),
        ("p[!0] p0", "p0 p1 p2"),
        ("p0 p[^01]", "p0 p2"),
        ("p{0,1}", "p0 p1"),
        ("p{0,9}", "p0"),
        ("p{0,{1,2}}", "p0 p1 p2"),
        ("p{1,?}", "p0 p1 p2"),
        ("p0,p{0,1}", "p0 p0 p1"),
        ("p[0,1]", "p0 p1"),
        ("{d/a,p0}", "d/a p0"),
        ("d/{a,_b}", "d/a"),
        ("**/a", "d/a"),
        (r"q\*", "q*"),
        (r"q\{*", "q{x}"),
        ("q{x}", "q{x}"),
    ],
)
def test_globs(patterns, expected):
    for name in ("p0", "p1", "p2", "a", "d/a", "d/_b", "d/e/a", "q*", "q{x}"):
        write(name, name)
    (found,) = hadoop("-input " + " ".join(f"'{each}'" for each in patterns.split()))
    assert found.decode().split() == expected.split()


@pytest.mark.parametrize("pattern", ["p[^0]", "p{1,2}"])
def test_a_glob_that_matches_nothing(pattern, capsys):
    write("p0", "a\n")
    assert dispatch(["run", "streaming", "-input", pattern, "-output", "out"]) == 1
    assert "no such file" in capsys.readouterr().err and not Path("out").exists()
