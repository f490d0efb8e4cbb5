"""Word count, sorting, and jobs as users write them."""

from bench.case import Case
from bench.contestants import GnuSort, Mpimr, Script
from bench.inputs import Gzipped, Matrix, Text
from bench.targets import faster, peak_under, within
from bench.workspace import BENCH

COUNT_WORDS = BENCH / "jobs" / "count_words.py"
ROW_SUMS = BENCH / "jobs" / "row_sums.py"
LARGE_KEYS = BENCH / "jobs" / "large_keys.py"

CORPUS = Text("words", megabytes=500)
SMALL_CORPUS = Text("words", megabytes=100)
LINES = Text("lines", megabytes=1000)
CELLS = Matrix(10000, 5000)
VALUES = Matrix(10000, 10000, ".npy", high=10**9)
ROWS = Matrix(10000, 4000, ".npy", high=10**9)


def _in_128m(job: str, input: Matrix, answer: str = "result") -> Mpimr:
    return Mpimr(job, (f"{LARGE_KEYS}:{job}", input, "--memory-per-rank", "128M"), answer=answer)


CASES = [
    Case(
        "wordcount",
        "wordcount, 500 MB, Zipf over 500,000 words, sorted output",
        [
            Mpimr("mpimr", ("wordcount", CORPUS)),
            Script("DuckDB", ("duckdb_wordcount", CORPUS), "out.tsv", peer="duckdb"),
            Script("Polars", ("polars_wordcount", CORPUS), "out.tsv", peer="polars"),
            Script("Spark", ("spark_wordcount", CORPUS), "out", peer="spark"),
        ],
        [faster(3, "DuckDB")],
    ),
    Case(
        "wordcount-gzip",
        "wordcount of the same as one gzip stream",
        [
            Mpimr("mpimr", ("wordcount", Gzipped(CORPUS))),
            Mpimr("mpimr, unpacked", ("wordcount", CORPUS)),
        ],
        [within(2, of="mpimr, unpacked")],
        floor=False,
    ),
    Case(
        "sort",
        "sort, 1 GB of 100-byte lines, text in and out",
        [
            Mpimr("mpimr", ("sort", LINES), "out.txt"),
            Mpimr("mpimr, 128M", ("sort", LINES, "--memory-per-rank", "128M"), "out.txt"),
            GnuSort("GNU sort", (LINES,)),
        ],
        [faster(2, "GNU sort"), peak_under(300, "mpimr, 128M")],
    ),
    Case(
        "per-record-job",
        "A per-record word count in Python, 100 MB",
        [
            Mpimr("mpimr", (COUNT_WORDS, SMALL_CORPUS)),
            Script("dict loop", ("dict_wordcount", SMALL_CORPUS), "out.tsv", peer="python"),
        ],
        [faster(1, "dict loop")],
    ),
    Case(
        "batch-job",
        "A batch job that sums 50 million cells by row",
        [
            Mpimr("mpimr", (ROW_SUMS, CELLS)),
            Script("Polars", ("polars_row_sums", CELLS), "out.tsv", peer="polars"),
        ],
        [faster(2, "Polars")],
    ),
    Case(
        "large-key",
        "One key with 100 million values, in 128M a rank",
        [
            _in_128m("streamed", VALUES),
            _in_128m("streamed_in_order", VALUES),
            _in_128m("compiled_sum", VALUES),
            _in_128m("median", VALUES, answer="median"),
            Script("NumPy", ("numpy_median", VALUES), "out.tsv", "median", "numpy"),
        ],
        [peak_under(300, job) for job in ("streamed", "streamed_in_order", "median")],
    ),
    Case(
        "skewed-join",
        "A join of 40 million rows, half of them under one key, in 128M a rank",
        [
            _in_128m("skewed_join", ROWS),
            Script("NumPy", ("numpy_skewed_join", ROWS), "out.tsv", peer="numpy"),
        ],
        [peak_under(300, "skewed_join")],
    ),
]
