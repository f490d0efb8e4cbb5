"""The jobs in jobs/examples, against plain references."""

import csv
import random
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest
from corpora import load, pages, save
from scipy.cluster.vq import kmeans2

import mpimr as mr
from harness import cli
from records import grouped


@pytest.fixture(params=[None, 2], ids=["here", "mpirun"])
def example(request):
    """Runs an example in many splits, and gives the rows of its .csv with the header."""

    def run(name, *inputs, **options):
        job, options = f"mpimr.jobs.examples.{name}:{name}", options | {"split_size": 900}
        if request.param:
            flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
            cli("run", job, *inputs, "-o", "out.csv", *flags, ranks=request.param)
        else:
            mr.run(job, *inputs, output="out.csv", quiet=True, **options)
        with open("out.csv", newline="", encoding="utf-8") as file:
            return list(csv.reader(file))

    return run


def write_csv(path, *lines):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(lines)
    return path


def test_inverted_index(example):
    rng, expected = random.Random(0), set()
    vocabulary = ["a", "to", "\u00e9t\u00e9", *(f"w{n}" for n in range(300))]
    Path("books").mkdir()
    for path in ("books/one.txt", "books/two.txt", "books/three.txt"):
        words = rng.choices(vocabulary, k=400)
        text = "".join(word.title() + rng.choice([" ", ", ", ".\n"]) for word in words)
        Path(path).write_text(text, encoding="utf-8")
        expected |= {(word, path) for word in words if len(word) >= 3}
    found = example("inverted_index", "books", shortest=3)
    assert found == [["word", "file"], *map(list, sorted(expected))]


def test_join(example):
    rng = random.Random(0)
    names = {id: f'Smith, "no. {id}"\nand sons' for id in rng.sample(range(60), 50)}
    orders = [(rng.randrange(400) / 4, rng.randrange(10, 70)) for _ in range(500)]
    found = example(
        "join",
        write_csv("customers.csv", ("id", "name"), *names.items()),
        write_csv("orders.csv", ("amount", "customer"), *orders),
    )
    expected = [["id", "name", "orders", "amount"]]
    for id, name in sorted(names.items()):
        amounts = [amount for amount, customer in orders if customer == id]
        expected.append([str(id), name, str(len(amounts)), str(float(sum(amounts)))])
    assert found == expected


def ranks_of(edges, rounds):
    nodes, numbered = np.unique(edges, return_inverse=True)
    links = np.zeros((len(nodes), len(nodes)))
    np.add.at(links, tuple(numbered.reshape(-1, 2).T), 1)
    links[links.sum(axis=1) == 0] = 1
    moves = 0.85 * links / links.sum(axis=1, keepdims=True) + 0.15 / len(nodes)
    return nodes, np.full(len(nodes), 1 / len(nodes)) @ np.linalg.matrix_power(moves, rounds)


@pytest.mark.parametrize(
    ("head", "separator", "memory"),
    [
        (
            "# Directed graph: a.txt \r\n# Nodes: 90 Edges: 400\r\n# FromNodeId\tToNodeId\r\n",
            "\t",
            "1G",
        ),
        ("from,to\r\n", ",", "40K"),
        ("", " ", "1G"),
    ],
    ids=["snap", "csv", "bare"],
)
def test_pagerank(example, head, separator, memory):
    edges = np.random.default_rng(0).integers([0, 20], [70, 90], (400, 2)) ** 2
    Path("edges.txt").write_text(head + "".join(f"{a}{separator}{b}\r\n" for a, b in edges))
    header, *found = example("pagerank", "edges.txt", rounds=3, memory_per_rank=memory)
    nodes, ranks = ranks_of(edges, 3)
    assert header == ["node", "rank"]
    assert [int(node) for node, _ in found] == nodes.tolist()
    np.testing.assert_allclose([float(rank) for _, rank in found], ranks, rtol=1e-12)


def test_kmeans(example):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 2)) + rng.choice([[0, 0], [3, 0], [0, 4]], 300)
    np.savetxt("start.txt", points[:3])
    write_csv("points.csv", "xy", *points.tolist())
    header, *found = example("kmeans", "points.csv", start="start.txt", rounds=3)
    centres, _ = kmeans2(points, points[:3].copy(), iter=3, minit="matrix")
    assert header == ["cluster", "centre_0", "centre_1"]
    np.testing.assert_allclose(np.array(found, float), np.c_[range(3), centres], atol=1e-12)


@pytest.mark.parametrize("ranks", [None, 3])
def test_corpus(ranks):
    found = pages(100)
    save([*found[:50], {"text": "short"}], "crawl/a.jsonl.gz")
    save(found[50:], "crawl/b.jsonl.gz")
    flags = (
        "-o",
        "tokens/*.npy",
        "--rejected",
        "no.jsonl",
        "--length",
        100,
        "--memory-per-rank",
        "1M",
    )
    cli("run", "mpimr.jobs.examples.corpus:corpus", "crawl/*.jsonl.gz", *flags, ranks=ranks)
    tokens = np.concatenate([np.load(path) for path in sorted(Path("tokens").glob("*.npy"))])
    ended = ([*page["text"].encode(), 256] for page in found if page["id"] % 5 < 3)
    expected = np.reshape([*ended], (-1, 100)).tolist()  # each page fills its rows
    assert sorted(tokens.tolist()) == sorted(expected)
    assert tokens.tolist() not in (expected, sorted(expected))
    assert load("no.jsonl") == [{"text": "short", "reason": "short"}]


def test_sessions(example):
    rng, expected = random.Random(0), []
    events = [(rng.choice("aaaabc"), 1_700_000_000 + 60 * rng.randrange(5000)) for _ in range(900)]
    with open("access.log", "w") as log:
        for user, second in events:
            time = datetime.fromtimestamp(second, timezone(timedelta(hours=rng.randrange(-9, 9))))
            print(f'{user} - - [{time:%d/%b/%Y:%H:%M:%S %z}] "GET / HTTP/1.1" 200 5', file=log)
    for user, seconds in grouped(events):
        times = np.sort(np.array(seconds, "M8[s]"))
        for visit in np.split(times, np.flatnonzero(np.diff(times).astype(int) > 1200) + 1):
            expected.append((user, visit[0].item(), visit[-1].item(), len(visit)))
    header, *found = example("sessions", "access.log", pause_minutes=20, memory_per_rank="64K")
    assert header == ["user", "start", "end", "hits"]
    parse = datetime.fromisoformat
    assert [(user, parse(a), parse(b), int(hits)) for user, a, b, hits in found] == expected
