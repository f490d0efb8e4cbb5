"""The jobs in jobs/examples, and those of the guide, against plain references."""

import csv
import random
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster.vq import kmeans2

import mpimr as mr
from harness import ROOT, cli, compute
from records import rows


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


def test_kmeans(example):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 2)) + rng.choice([[0, 0], [3, 0], [0, 4]], 300)
    np.savetxt("start.txt", points[:3])
    write_csv("points.csv", "xy", *points.tolist())
    header, *found = example("kmeans", "points.csv", start="start.txt", rounds=3)
    centres, _ = kmeans2(points, points[:3].copy(), iter=3, minit="matrix")
    assert header == ["cluster", "centre_0", "centre_1"]
    np.testing.assert_allclose(np.array(found, float), np.c_[range(3), centres], atol=1e-12)


def test_the_guide():
    Path("books").mkdir()
    Path("books/one.txt").write_text("The letter and the spirit\nof a letter of the law\n")
    Path("stop.txt").write_text("the of\n")
    write_csv("stations.csv", ("station", "country"), ("Oslo", "NO"), ("Pisa", "IT"))
    write_csv("readings.csv", ("station", "celsius"), ("Oslo", 1), ("Oslo", 5), ("Rome", 9))
    np.save("matrix.npy", [[1, 0, 7], [4, 6, -1]])
    guide, names = (ROOT / "docs/jobs.md").read_text(), {"__name__": "__main__"}
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", guide)), names)

    def run(name, *inputs, **options):
        return rows(compute(names[name], *inputs, **options))

    assert rows(names["table"]) == [("letter", 2), ("spirit", 1)]
    assert run("climate", "readings.csv") == [("Oslo", 3, 2), ("Rome", 9, 0)]
    assert run("row_ranges", "matrix.npy") == [(0, 6), (1, 2)]
    assert run("keywords", "books", stopwords="stop.txt") == [("letter", 2), ("a", 1), ("and", 1)]
    assert run("records", "stations.csv", "readings.csv") == [("NO", "Oslo", 5)]
    assert run("spectrum", "books") == [(1, 5), (2, 3)]
