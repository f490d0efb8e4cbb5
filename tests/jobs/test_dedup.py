"""`dedup` and `components`, against sets, exact Jaccard similarity and SciPy."""

import os
import random
import signal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import load, pages, run, run_in_pieces, save, words
from scipy import sparse

import mpimr as mr
from harness import cli, compute, finish, on_one_rank_and_two, start, stops, until
from records import rows

PAGES = pages(300)


def kept(texts, **options):
    run("dedup", save({"text": text, "id": n} for n, text in enumerate(texts)), **options)
    return [page["id"] for page in load("out.jsonl")]


@on_one_rank_and_two
@pytest.mark.parametrize("near", [False, True])
def test_the_first_of_each_is_kept(near, ranks):
    save(PAGES[:100], "in/a.jsonl.gz")
    save(PAGES[100:200], "in/b.jsonl")
    pq.write_table(pa.Table.from_pylist(PAGES[200:]), "in/c.parquet", row_group_size=30)
    options = {"memory_per_rank": "64K", "split_size": 30_000, "ranks": ranks, "near": near}
    result = run("dedup", "in", output="out/*.jsonl.zst", removed="copies.jsonl", **options)
    firsts = {page["text"]: page["id"] for page in PAGES[::-1]}
    is_first = [p["id"] % 5 < 3 if near else firsts[p["text"]] == p["id"] for p in PAGES]
    assert load("out") == [page for page in PAGES if is_first[page["id"]]]
    assert [*result.outputs["removed"].read()["document"]] == [
        p for p in PAGES if not is_first[p["id"]]
    ]


@pytest.mark.parametrize(("shingle", "bands", "size"), [(5, 14, 8), (2, 20, 3)])
def test_matches_follow_the_curve_of_the_bands(shingle, bands, size):
    draw, texts, chances = random.Random(1), [], []
    for changes in np.repeat([1, 3, 4, 6, 9, 14, 30, 50], 250):
        first = words(draw, 120)
        second = [*first]
        for place in draw.sample(range(120), changes):
            (second[place],) = words(draw, 1)
        a, b = ({*zip(*(w[n:] for n in range(shingle)), strict=False)} for w in (first, second))
        chances.append(1 - (1 - (len(a & b) / len(a | b)) ** size) ** bands)
        texts += [" ".join(first), " ".join(second)]
    ids = np.array(kept(texts, near=True, shingle=shingle, bands=bands, band_size=size))
    assert np.isin(range(0, len(texts), 2), ids).all()
    matched, chances = ~np.isin(range(1, len(texts), 2), ids), np.reshape(chances, (-1, 250))
    spread = np.sqrt((chances * (1 - chances)).sum(1))
    assert (abs(matched.reshape(-1, 250).sum(1) - chances.sum(1)) < 3.5 * spread + 1).all()


def test_short_texts_match_only_their_equals():
    texts = ["", "a", "a b", "b a", "a a", "a b c d", "a b c d e", "ab", "", "a b", " A\u00a0B\n"]
    assert kept(texts, near=True) == [*range(8)]
    assert kept(texts) == [*range(8), 10]
    assert len(kept(map(str, range(150_000)), near=True, bands=1)) == 150_000


@pytest.mark.parametrize("letters", [[*map(chr, range(0x4E00, 0x5600))], "ACGT", "αβγσςé "])
def test_text_with_no_blanks_is_compared_by_parts(letters):
    draw = random.Random(2)
    first, other = ("".join(draw.choices(letters, k=6000)) for _ in range(2))
    edited = (first[:10] + first[11:3000] + letters[0] + first[3000:]).swapcase()
    assert kept([first, other, edited], near=True) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("near", [False, True])
def test_very_many_copies(near):
    texts = ["not found on this server, sorry"] * 3000 + ["other"]
    assert kept(texts, near=near, memory_per_rank="1M", ranks=2) == [0, 3000]


def test_no_documents_and_no_copies():
    assert kept([]) == kept([], near=True) == []
    assert kept(["a", "b"], near=True) == [0, 1]


@pytest.mark.parametrize("line", ['{"id": 1}', '{"text": null}', '{"text": 5}', '{"text": "a'])
def test_a_bad_document(line):
    Path("in.jsonl").write_text(f'{{"text": "a"}}\n{line}\n{{"text": "a"}}\n{{"text": "b"}}\n')
    with stops("in.jsonl:2"):
        run("dedup", "in.jsonl")
    run("dedup", "in.jsonl", max_bad_records=1, removed="copies.jsonl")
    assert load("out.jsonl") + load("copies.jsonl") == [{"text": text} for text in "aba"]


@pytest.mark.slow
def test_it_resumes():
    options = {"near": True, "split_size": 200_000, "removed": "copies.jsonl"}
    assert run_in_pieces("dedup", save(PAGES), **options)[1] > 2
    assert load("out.jsonl") == [page for page in PAGES if page["id"] % 5 < 3]


@pytest.mark.slow
def test_after_a_kill():
    words = (
        "run",
        "dedup",
        save(PAGES * 10),
        "--near",
        "--checkpoint",
        "saved",
        "--checkpoint-every",
        0,
    )
    process = start("-m", "mpimr", *words, "--memory-per-rank", "64K")
    until(lambda: [*Path("saved").glob("*3*")] and len(os.listdir("saved")) > 2)
    process.send_signal(signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    cli(*words, ranks=2)
    assert load("dedup.jsonl") == [page for page in PAGES if page["id"] % 5 < 3]


@pytest.mark.parametrize(
    ("memory", "ranks"),
    [
        ("1G", None),
        pytest.param("48K", None, marks=pytest.mark.slow),
        pytest.param("16K", 2, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("graph", ["random", "path", "star", "pairs", "names"])
def test_components(graph, memory, ranks):
    draw, count = np.random.default_rng(0), 3000
    nodes = draw.permutation(count)
    edges = {
        "path": [nodes[1:], nodes[:-1]],
        "star": [nodes, 0 * nodes + 77],
        "pairs": [nodes[::2], nodes[1::2]],
    }.get(graph, draw.integers(count, size=(2, 1800)))
    edges = np.column_stack([edges, [5, 5]])
    spell = (lambda n: f"n{n:04}") if graph == "names" else (lambda n: (int(n) - 99) * 10**6)
    pq.write_table(
        pa.table({"a": [*map(spell, edges[0])], "b": [*map(spell, edges[1])]}), "e.parquet"
    )
    matrix = sparse.coo_array((np.ones(edges.shape[1]), edges), (count, count))
    labels = sparse.csgraph.connected_components(matrix, directed=False)[1]
    least = np.unique(labels, return_index=True)[1][labels]
    found = compute("components", "e.parquet", memory_per_rank=memory, ranks=ranks)
    assert [*found] == ["node", "component"]
    assert rows(found) == [(spell(node), spell(least[node])) for node in np.unique(edges)]


def test_a_graph_that_must_be_contracted():
    nodes = np.random.default_rng(0).permutation(1200)
    found = compute(
        "components", np.column_stack([nodes, (nodes + 3) % 1200]), memory_per_rank="32K"
    )
    assert rows(found) == [(node, node % 3) for node in range(1200)]


def test_edges_in_text():
    Path("e.csv").write_text("weight,source,target\n0.5,3,2\n1,7,7\n2,2,1\n")
    assert rows(compute("components", "e.csv")) == [(1, 1), (2, 1), (3, 1), (7, 7)]
    Path("e.csv").write_text("source,target\n1.10,1.2\n1.1,1.3\n")
    with stops("--text reads"):
        compute("components", "e.csv")
    assert compute("components", "e.csv", text=True)["component"].tolist() == [
        "1.1",
        "1.10",
        "1.10",
        "1.1",
    ]
    Path("e.csv").write_text("source,target\n3,2\n7,\n")
    with stops("e.csv:3", "lacks one of its nodes"):
        compute("components", "e.csv")


def test_a_resumed_chain_does_not_take_an_earlier_runs_file():
    copy = mr.job(batch=True, sort=False)(lambda n: [(None, n)])

    @mr.steps
    def chain(numbers, *, output):
        mr.run(inner, mr.run(copy, numbers), output=output)

    inner = mr.steps(
        lambda path, *, output: os.path.exists("again") and mr.run(copy, path, output=output)
    )
    with stops("did not run a job"):
        run(chain, range(9), output="out.h5", checkpoint="saved")
    Path("again").touch()
    assert rows(compute(chain, range(9), checkpoint="saved")) == [(n,) for n in range(9)]
