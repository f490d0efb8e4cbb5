"""Matrices in text, as people save them."""

import bz2
import gzip
import io
import lzma
import resource
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse

import mpimr as mr
from harness import assert_same, compute, python, read_matrix, refusal, sample
from mpimr._arrays.options import MatrixOptions
from mpimr._engine.context import Context
from mpimr._inputs.files import File
from mpimr._inputs.matrix import open_matrix, open_operands
from mpimr._kinds.windows.kernel import load_kernel

M = np.array([[1.5, -2, 3, 0.25], [4, 5, -6.75, 7], [8, 9, 10, 1e-3]])
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def save(text, name="m.txt"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def cells(form, head="", matrix=M):
    listed = enumerate(np.ndenumerate(matrix))
    return head + "".join(form.format(n=n, r=r, c=c, v=v) + "\n" for n, ((r, c), v) in listed)


def rows(separator, label="", head="", end="", matrix=M):
    lines = (label.format(n=n, m=n + 1) + separator.join(map(str, r)) for n, r in enumerate(matrix))
    return head + "".join(line + end + "\n" for line in lines)


def savetxt(array, **settings):
    np.savetxt(text := io.StringIO(), array, **settings)
    return text.getvalue()


def gather(source, context):
    parts = [c.copy() for split in source.splits(context) for c in source.cells(split, context)]
    source.verify(context)
    found = np.concatenate(parts)
    values = found["value"].view(source.dtype)
    return scipy.sparse.coo_array((values, (found["row"], found["col"])), source.shape).toarray()


def read(*paths, engine=None, **options):
    context = Context.alone(mr.Engine(**engine or {}))
    return gather(open_matrix([*map(File, paths)], MatrixOptions(**options), context), context)


TRIPLES = [(r, c, v) for (r, c), v in np.ndenumerate(M)]
SPELLINGS = {
    "tabs": cells("{r}\t{c}\t{v}"),
    "spaces": cells("  {r}   {c} \t {v} "),
    "padded": cells("{r}, {c} , {v}"),
    "pipes": cells("{r}|{c}|{v}"),
    "decimal comma": cells("{r};{c};{v}").replace(".", ","),
    "tabs and decimal comma": cells("{r}\t{c}\t{v}").replace(".", ","),
    "quoted decimal comma": cells('{r},{c},"{v}"').replace(".", ","),
    "quoted": cells('"{r}","{c}","{v}"'),
    "blank lines": cells("{r},{c},{v}\n\n,,\n# note\n% note", "\n# a matrix\n").rstrip(),
    "returns": cells("{r},{c},{v}").replace("\n", "\r"),
    "trailing separators": cells("{r},{c},{v},,", "row,col,value,,\n"),
    "empty first column": cells(",{r},{c},{v}"),
    "header": cells("{r},{c},{v}", "Heights of 2024\nby,whom\n\nROW,Col,Value\n"),
    "title with numbers": cells("{r},{c},{v}", "Year,2024,\nexport 3 of 12\n"),
    "unknown names": cells("{r},{c},{v}", "a,b,c\n"),
    "reordered": cells("{v},{c},{r}", "value,col,row\n"),
    "more columns": cells("{c},x y,{r},{v},7", "j,note,i,value,weight\n"),
    "pandas": cells("{n},{r},{c},{v}", ",row,col,value\n"),
    "pandas with no names": cells("{n},{r},{c},{v}", ",0,1,2\n"),
    "pandas melt": cells("{r},{c},{v}", "index,variable,value\n"),
    "pandas reset_index": cells("{r},{c},{v}", "index,col,value\n"),
    "pandas stack": cells("{r},{c},{v}", ",,0\n"),
    "pandas named stack": cells("{r},{c},{v}", ",,value\n"),
    "pandas floats": cells("{r}.0,{c}.0,{v}", "0,1,2\n"),
    "write.csv": cells('"{n}",{r},{c},{v}', '"","i","j","x"\n'),
    "write.table": cells('"r{n}" {r} {c} {v}', '"i" "j" "x"\n'),
    "savetxt": savetxt(TRIPLES),
    "savetxt header": savetxt(np.array(TRIPLES)[:, [1, 0, 2]], header="col row value"),
    "tagged": cells("A,{r},{c},{v}"),
    "tagged with header": cells("A,{r},{c},{v}", "matrix,i,j,value\n"),
    "hadoop": cells("{r},{c}\t{v}"),
    "hadoop tagged": cells("M,{r},{c}\t{v}"),
    "dense": rows(" "),
    "dense csv": rows(",", end="\r"),
    "dense trailing": rows(";", end=";").replace(".", ","),
    "dense savetxt": savetxt(M, header="made by hand"),
    "dense header": rows("\t", head="Title\n\na\tb\tc\td\n"),
    "dense pandas": rows(",", "{n},", ",0,1,2,3\n"),
    "dense pandas spaces": rows(" ", "{n} ", " 0 1 2 3\n"),
    "dense pandas no index": rows(",", head="0,1,2,3\n"),
    "dense pandas years": rows(",", "% of {n},", ",2019,2020,2021,2022\n"),
    "dense named index": rows(",", '"a, ""{n}""",', "city,a,b,c,d\n"),
    "dense labels with commas": rows(";", "Smith, J{n};"),
    "dense write.csv": rows(",", '"{m}",', '"","V1","V2","V3","V4"\n'),
    "dense unquoted write.table": rows("\t", "g{n}\t", "V1\tV2\tV3\tV4\n"),
    "dense write.table": rows(" ", '"{m}" ', '"V1" "V2" "V3" "V4"\n'),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    for size in (None, 7):
        assert_same(read(save(SPELLINGS[name]), engine={"split_size": size}), M)


@pytest.mark.parametrize("name", ["header", "dense pandas"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_crlf_and_a_mark_at_every_split_size(name, pack):
    text = ("\ufeff" + SPELLINGS[name].replace("\n", "\r\n")).encode()
    source = open_matrix([File(save(pack(text)))], MatrixOptions(), Context.alone())
    for size in range(1, len(text) + 2):
        assert_same(gather(source, Context.alone(mr.Engine(split_size=size))), M)


def test_values_are_what_float_gives():
    texts = ["+3", ".5", "-.27", "1E-3", "nan", "-inf", "0.30000000000000004", "12.", "", "NA"]
    expected = np.array([[float(text) if text not in ("", "NA") else np.nan for text in texts]])
    assert_same(read(save("".join(f"0,{c},{t}\n" for c, t in enumerate(texts)))), expected)
    assert_same(read(save(",".join(texts))), expected)


@pytest.mark.parametrize("form", ["{r};{c};{v}", "dense"])
@pytest.mark.parametrize("point", ".,")
def test_a_float_that_no_sample_shows(form, point):
    matrix = np.ones((300, 100), object)
    matrix[171, 3] = 2.5
    text = rows(";", matrix=matrix) if form == "dense" else cells(form, matrix=matrix)
    packed = gzip.compress(("#\n" + text.replace(";", " ; ")).replace(".", point).encode())
    assert_same(compute("convert", save(packed)), matrix.astype(float))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,0,abc\n0,1,2\n1,0,3\n", "m.txt:1: a value is not a number"),
        ("0,0\n0,1,2\n1,0,3\n", "m.txt:1: too few fields"),
        ("0;1;2\n5\n0;3;1\n", "m.txt:2: too few fields"),
        ("0,0,1\n0,1\n", "m.txt:2: too few fields"),
        ("x,0,5\n0,1,2\n1,0,3\n", "m.txt:1: an index"),
        ("row,col,value\n0,0,1\n-1,0,3\n", "m.txt:3: an index"),
        ("0.5,1,2\n3,4,5\n", "m.txt:1: .*--input-format dense"),
        ("0,0,1\n1000000000000000,0,3\n", "m.txt:2: an index is over the limit"),
        ("1 2 3 4\n5 6 7\n1 2 3 4\n", "m.txt:2: a ragged row"),
        ("1,2,3,4\n1,2,3,4\n5,6,7,8,9\n", "m.txt:3: a ragged row"),
        ("1,2,3,4\n#DIV/0!,2,3,4\n", "m.txt:2: a value is not a number"),
        ("0,1,2,3\n5,2,7,1\n9,9,3,4\n", "m.txt:1: .*--header or --no-header"),
        ("0\t0\t1,234\n0\t1\t12\n", "m.txt:1: .*--decimal"),
        ("col,row,x,y\n0,1,2,3\n", "m.txt:1: .*not one value; pass --columns"),
        ("a,b,c,d\n715,5,6,7,8\n100,5,6,7,8\n", "m.txt:1: .*--row-labels"),
        ("A,0,0,1\nB,0,0,2\n", "tagged A, B; choose one with --tag"),
        ("some words\nand more\nof them\nhere\n", "m.txt:1: not a matrix"),
        ("0,0,1\n".encode("utf-16"), "--encoding utf-16"),
        ("%%MatrixMarket matrix array complex general\n1 1\n1 2\n", "complex"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n", "has 1 entries"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 1\n2 2 1\n", "has 2 entries"),
        ("%%MatrixMarket matrix coordinate real general\n9 9 99999999999\n1 1 1\n", "too short"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n", ":3: .*outside"),
        ("%%MatrixMarket matrix array real general\n1 2\n1\n2\n3\n", ":5: past the 2 entries"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(mr.Error, match=message):
        read(save(text))


@pytest.mark.parametrize(
    ("text", "shape", "note"),
    [
        ("one\t5\ntwo\t3\n", (2, 1), "labels"),
        ("row,col\n0,1\n", (1, 2), "read as 1"),
    ],
)
def test_a_fact_is_noted(text, shape, note):
    context = Context.alone()
    assert gather(open_matrix([File(save(text))], MatrixOptions(), context), context).shape == shape
    assert note in context.notes[0]


@pytest.mark.parametrize(
    ("text", "option", "shapes"),
    [
        ("2019,2020,2021,2022\n1,5,2,2\n", "header", [(2, 4), (1, 4)]),
        ("0,1\n1.5,2.5\n", "header", [(2, 2), (1, 2)]),
        (",7,3,9,1\n5,1,2,3,1\n2,1,2,3,1\n", "header", [(3, 5), (2, 4)]),
        ("".join(f"{n},5,5,5,5\n" for n in range(4)), "row_labels", [(4, 5), (4, 4)]),
        ("index,a,b\n0,0,5\n0,1,6\n", "row_labels", [(1, 2), (2, 2)]),
    ],
)
def test_a_doubt_is_left_to_the_user(text, option, shapes):
    with pytest.raises(mr.Error, match="--no-" + option.replace("_", "-")):
        read(save(text))
    assert [read(save(text), **{option: said}).shape for said in (False, True)] == shapes


def test_three_columns_that_are_said_to_be_cells_have_no_labels():
    path = save(cells("{r},{c},{v}", "index,a,b\n"))
    assert_same(read(path, engine={"input_format": "cells"}), M)


def test_numbers_that_label_both_axes():
    text = ",7,3,9,4\n" + "".join(f"{label},1,2,3,4\n" for label in (7, 3, 9, 4))
    assert_same(read(save(text)), np.tile([1, 2, 3, 4], (4, 1)))


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        ("col,row,value\n0,1,5\n", "2,1,5\n", "a has the header col,row,value, but b:1 has none"),
        ("p,q\n1,5\n", "q,p\n2,7\n", "different orders"),
        ("0,1,5\n", "1,5,5,5\n", "a holds cells text, but b:1 starts dense"),
    ],
)
def test_files_that_disagree(one, other, message):
    with pytest.raises(mr.Error, match=message):
        read(save(one, "a"), save(other, "b"))


def test_only_a_header():
    assert_same(compute("convert", save("row,col,value\n"), shape=2), np.zeros((2, 2), int))


def test_options_override_each_part():
    square = np.array([[0, 1, 2, 3], [5, 2, 7, 1], [9, 9, 3, 4]])
    assert_same(read(save(rows(",", matrix=square)), header=False), square)
    assert_same(read("m.txt", header=True), square[1:])
    assert_same(
        read("m.txt", header=False, row_labels=True, engine={"input_format": "dense"}),
        square[:, 1:],
    )
    assert_same(read("m.txt", skip_lines=2), square[2:])
    assert_same(read(save(rows(",", matrix=M[:, :3])), engine={"input_format": "dense"}), M[:, :3])
    assert_same(read(save(cells("{v}:9:{c}:{r}")), separator=":", columns="value,-,col,row"), M)
    assert_same(read(save("0\t0\t1,234\n"), decimal=","), np.array([[1.234]]))
    assert_same(read(save("A,0,0,1\nB,0,0,2\nC,0,0,3\n"), tag="B"), np.array([[2]]))
    with pytest.raises(mr.Error, match="some lines have no tag"):
        read(save("0,0,1\n"), tag="B")
    assert_same(read(save("1,0,5\n1,1,2\n"), symmetric=True), np.array([[0, 5], [5, 2]]))
    assert_same(read(save(cells("{r},{c},{v}").encode("utf-16")), engine={"encoding": "utf-16"}), M)
    assert read(save("# shape 5x7\nrow,col,value\n1,1,2\n")).shape == (5, 7)


@pytest.mark.parametrize("files", [1, 2])
def test_tagged_operands(files):
    big = np.arange(3000).reshape(50, 60)
    texts = [cells("N,{r},{c},{v}", matrix=big), cells("M,{r},{c},{v}")]
    texts = texts if files == 2 else ["".join(texts)]
    paths = [save(gzip.compress(text.encode()), f"{n}.gz") for n, text in enumerate(texts)]
    context = Context.alone()
    context.corrections["left 0.gz"] = ""  # the floats that a job would meet, and restart for
    left, right = open_operands([[*map(File, paths)]], (MatrixOptions(), MatrixOptions()), context)
    assert_same(gather(left, context), M)
    assert_same(gather(right, context), big)


@pytest.mark.parametrize("codec", PACKERS)
def test_compression(codec):
    text, pack = cells("{r},{c},{v}").encode(), PACKERS[codec]
    members = pack(text[:31]) + pack(text[31:])
    assert_same(read(save(members, f"m.{codec}"), engine={"split_size": 20}), M)
    for cut in (1, 9, len(members) - len(pack(text[:31])) - 2):
        with pytest.raises(mr.Error, match="stream"):
            read(save(members[:-cut], f"m.{codec}"))


def test_other_codecs_are_refused_by_name():
    with pytest.raises(mr.Error, match="packed with snappy"):
        read(save(b"\0\0\0\x10", "part-0.snappy"))


def test_folders_globs_and_rows_on_three_ranks():
    for n, line in enumerate(cells("{r},{c},{v}").splitlines(keepends=True)):
        pack = [bytes, *PACKERS.values()][n % 5]
        save(pack(f"\ufeffrow,col,value\n{line}".encode()), f"in/{n % 2}/part-{n}")
    for name, text in {
        "_SUCCESS": "no",
        ".crc": "no",
        "empty": "",
        "bare": "row,col,value",
    }.items():
        save(text, f"in/{name}")
    half = np.random.default_rng(0).integers(-9, 9, (30, 30))
    matrix = half - half.T
    dense = rows(" ", end="\n# note\n", matrix=matrix).encode()
    save(dense, "dense"), save(gzip.compress(dense), "dense.gz")
    for name, form in {"array.mtx": np.asarray, "listed.mtx": scipy.sparse.coo_array}.items():
        scipy.io.mmwrite(name, form(matrix), symmetry="skew-symmetric")

    expected = dict.fromkeys(["in", "in/*/part-*"], M)
    expected |= dict.fromkeys(["dense", "dense.gz", "array.mtx", "listed.mtx"], matrix)
    script = (
        "import sys, mpimr as mr\n"
        "for n, name in enumerate(sys.argv[1:]):\n"
        "    mr.run('convert', name, output=f'{n}.h5', split_size=100)\n"
    )
    python(save(script, "each.py"), *expected, ranks=3)
    for n, values in enumerate(expected.values()):
        assert_same(read_matrix(f"{n}.h5"), values)


@pytest.mark.parametrize(
    ("head", "first", "last", "fault"),
    [
        ("", "1" + "0" * 20, "0.5", None),
        ("", "0.5", "1" + "0" * 20, None),
        ("", "1" + "0" * 20, "5", "does not fit"),
        ("%%MatrixMarket matrix coordinate real general\n1 600 600\n", "1", "1", None),
        ("%%MatrixMarket matrix coordinate real general\n1 600 601\n", "1", "1", "has 600 entries"),
    ],
)
def test_what_was_seen_and_counted_outlasts_a_stop(head, first, last, fault, monkeypatch):
    monkeypatch.setattr("mpimr._formats.matrix_text.source.SAMPLE_SIZE", 32)
    values = ["7"] * 30 + [first] + ["7"] * 538 + [last] + ["7"] * 30
    save(head + "".join(f"1 {c + 1} {value}\n" for c, value in enumerate(values)))
    options = {"index_base": 1, "split_size": 1500, "checkpoint": "saved", "time_limit": 0}
    stops, found = 0, None
    while found is None and stops < 100:
        try:
            found = compute("convert", "m.txt", **options)
        except mr.Error as error:
            stops, found = (stops + 1, None) if error.status == 75 else (stops, str(error))
    assert stops > 2
    if fault:
        assert fault in found
    else:
        assert_same(found, np.array([values], float))


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("field", ["real", "integer", "pattern"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
def test_matrix_market(symmetry, field, form):
    half = np.random.default_rng(1).integers(-3, 4, (5, 5)) * (0.5 if field == "real" else 1)
    matrix = {"general": half[:4], "symmetric": half + half.T}.get(symmetry, half - half.T)
    field = None if field == "pattern" and form is np.asarray else field
    scipy.io.mmwrite("m.mtx", form(matrix), field=field, symmetry=symmetry)
    assert_same(read("m.mtx", engine={"split_size": 9}), mmread("m.mtx"))


def mmread(path):
    found = scipy.io.mmread(path)
    return found.toarray() if scipy.sparse.issparse(found) else found


def test_a_banner_with_one_percent_sign():
    save("%MatrixMarket matrix coordinate real general\n2 3 1\n1 2 5\n")
    assert_same(read("m.txt"), np.array([[0.0, 5, 0], [0, 0, 0]]))
    assert_same(read(save("%MatrixMarket was its format\n0 1 5\n")), np.array([[0, 5]]))


def test_a_declared_header_above_labels():
    assert_same(read(save("land,2020\nx,1\ny,2\n"), header=True), np.array([[1], [2]]))


def test_repeated_market_entries_add_up():
    save("%%MatrixMarket matrix coordinate integer general\n2 3 3\n1 1 2\n1 1 5\n2 2 1\n")
    assert_same(compute("convert", "m.txt"), np.array([[7, 0, 0], [0, 1, 0]]))


@pytest.mark.parametrize(
    "name", ["full", "karate", "nist_freeformat_crlf", "skew_fp64", "west0067"]
)
def test_market_samples(name):
    assert_same(compute("convert", path := sample(f"{name}.mtx")), mmread(path))


def test_relief_samples():
    expected = np.loadtxt(sample("etopo20_dense.txt.gz"))
    for name in ("etopo20_dense.txt.gz", "etopo20_cells.csv"):
        assert_same(compute("convert", sample(name)), expected)


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("1,2,1\n2,4,2\n1,2,1\n", [[1, 2, 1], [2, 4, 2], [1, 2, 1]]),
        ("0,1,2\n-1,0,1\n-2,-1,0\n", [[0, 1, 2], [-1, 0, 1], [-2, -1, 0]]),
        ("0,1,2\n1,0,-1\n2,0,-2\n1,0,-1\n", [[1, 0, -1], [2, 0, -2], [1, 0, -1]]),
        (",0,1,2\n0,1,0,-1\n1,2,0,-2\n", [[1, 0, -1], [2, 0, -2]]),
        ("1 1 1\n", [[1, 1, 1]]),
        ("\ufeff0,5;1\r\n1;0,5", [[0.5, 1], [1, 0.5]]),
        ("0,1,2\n0,0,1\n1,0,3\n1,1,4\n", [[1, 2], [3, 4]]),
        ("1,1,1\n1,2,2\n2,1,3\n2,2,4\n", [[1, 2], [3, 4]]),
        ("col,row,value\n0,0,1\n1,0,2\n", [[1, 2]]),
        ("%%MatrixMarket matrix array real general\n2 1\n1\n2\n", [[1.0], [2.0]]),
    ],
)
def test_kernels(text, weights):
    assert_same(load_kernel(save(text)), np.array(weights))


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20,) * 2)


CLAIM = b"%%MatrixMarket matrix coordinate real general\n40000 40000 1000000000\n1 1 1\n"


@pytest.mark.parametrize(
    ("job", "text", "message"),
    [
        ("maxpool", None, "m.txt:1: the line or quoted field is over the limit"),
        ("wordcount", None, "m.txt:1: the line or quoted field is over the limit"),
        ("maxpool", f"0,0,1\n{10**15},0,1\n", "m.txt:2: an index is over the limit"),
        ("maxpool", CLAIM, "too short for the 1,000,000,000 entries"),
        ("maxpool", gzip.compress(CLAIM), "has 1 entries, but its header says 1,000,000,000"),
    ],
    ids=["no newline", "no newline in text", "index", "entries", "packed entries"],
)
def test_refused_quickly_in_little_memory(job, text, message):
    with open(save(text or b""), "ab") as file:
        file.truncate(len(text) if text else (1 << 30) + 1)
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}  # each has buffers that count against the cap
    assert message in refusal("run", job, "m.txt", preexec_fn=capped, env=one_thread, timeout=20)


def test_a_point_between_semicolons_may_mark_thousands():
    path = save("0;0;1.859\n0;1;12\n")
    with pytest.raises(mr.Error, match=r"the point in 1\.859 may mark decimals or thousands"):
        read(path)
    assert read(path, decimal=".").tolist() == [[1.859, 12]]
    assert read(save("0;0;1.859\n0;1;0.125\n")).tolist() == [[1.859, 0.125]]


@pytest.mark.parametrize("fault", ["#REF!", "#N/A"])
def test_a_spreadsheets_error_for_an_index_is_no_comment(fault):
    with pytest.raises(mr.Error, match=":3: an index is not a whole number"):
        read(save(f"row,col,value\n0,0,1\n{fault},1,2\n"))


def test_a_separator_that_is_not_text():
    with pytest.raises(mr.UsageError, match="--separator takes tab, space, or one mark"):
        mr.cells(separator=[","])
