"""Under a checkpoint, a chain's tables stay datasets, so it has the plans that it has without."""

import os
from collections import Counter
from pathlib import Path

import pytest

import mpimr as mr
from harness import python
from mpimr._kinds.tables import join_stages
from records import rows

SCRIPT = """
import mpimr as mr
from mpimr._kinds.tables import join_stages

join_stages.SMALL = 0  # or the small side would be broadcast

@mr.job(batch=True, reduce=mr.sum, sort=False, partitions=5, columns=["node", "weight"])
def weights(n):
    yield n % 2000, n

@mr.job(batch=True, sort=False, columns=["node", "factor"])
def factors(n):
    yield 3 * n, n + 1

@mr.job(reduce=mr.join("left"), sort=False, columns=["node", "weight", "factor"])
def joined(node, weight):
    mr.increment("probes")
    yield node, weight

@joined.also(batch=True)
def by_node(node, factor):
    yield node, factor

@mr.job(reduce=mr.sum)
def totals(node, weight, factor):
    yield node % 7, weight * (factor or -1)

@mr.steps
def loop(numbers, *, output):
    large, small = mr.run(weights, numbers), mr.run(factors, range(300))
    both = mr.run(joined, large, small)
    assert both.counters["probes"] == 2000 and both.counters["shuffled_records"] == 300
    mr.run(totals, both, output=output)
"""


def expected():
    weights, totals = Counter(), Counter()
    for n in range(9000):
        weights[n % 2000] += n
    for node, weight in weights.items():
        totals[node % 7] += weight * (node // 3 + 1 if node % 3 == 0 and node < 900 else -1)
    return sorted(totals.items())


@pytest.fixture
def loop(monkeypatch):
    monkeypatch.setattr(join_stages, "SMALL", 0)
    exec(SCRIPT, names := {})
    return names["loop"]


def steps_saved():
    return sorted(Path("saved").glob("mpimr-step*.save"))


@pytest.mark.parametrize("damage", [None, os.unlink, lambda path: os.truncate(path, 100)])
def test_a_join_stays_in_place_across_resumes(loop, damage):
    runs = 0
    while (runs := runs + 1) < 100:
        try:
            result = mr.run(loop, range(9000), checkpoint="saved", time_limit=0, quiet=True)
            break
        except mr.Error as error:
            assert error.status == 75
            assert not [*Path().glob(".mpimr-*.steps/*")]
            if damage and len(steps_saved()) == 3:
                damage, _ = None, damage(steps_saved()[1])
    assert runs > 12 and not damage
    assert rows(result.read()) == expected()
    assert os.listdir() == ["loop.h5"]


@pytest.mark.parametrize("ranks", [(2, 1), (1, 2)])
def test_other_ranks_take_over_the_tables(ranks):
    Path("loop.py").write_text(
        SCRIPT.replace("    mr.run(totals", "    assert os.path.exists('go')\n    mr.run(totals")
        .replace(' and both.counters["shuffled_records"] == 300', "")
        .replace("import mpimr as mr", "import os\nimport mpimr as mr")
        + "mr.run(loop, range(9000), checkpoint='saved', output='out.tsv')"
    )
    python("loop.py", ranks=ranks[0], status=1)
    assert len(steps_saved()) >= 3
    Path("go").touch()
    python("loop.py", ranks=ranks[1])
    assert Path("out.tsv").read_text() == "".join(f"{a}\t{b}\n" for a, b in expected())
