"""What rank 0 makes of the ranks' accounts, on made-up runs."""

import itertools
import os
import pickle
import re
import time

import numpy as np
import pytest

import mpimr as mr
from mpimr._base.settings import Request
from mpimr._comm.world import World
from mpimr._engine.trace import PHASES, Step, Trace
from mpimr._report.monitor import Monitor
from mpimr._report.timeline import Timeline
from watching import Page, account, replay

GIB = 1 << 30


def large_run(ranks, hosts):
    """100 splits on each rank, with as much noise in every figure as there can be."""
    random, accounts = np.random.default_rng(0), []
    for _ in range(ranks):
        phases = random.choice(PHASES, 100).tolist()
        spans = zip(phases, random.exponential(5, 100).tolist(), strict=True)
        names = ("input_bytes", "shuffled_bytes", "received_bytes", "spilled_bytes")
        amounts = dict(zip(names, random.integers(100 * GIB, 1000 * GIB, 4).tolist(), strict=True))
        accounts.append(account(spans, random.integers(GIB, size=ranks), splits=100, **amounts))
    names = [f"node{rank * hosts // ranks:04}.rack12.cluster.example.org" for rank in range(ranks)]
    return replay(accounts, names, report="report.html")


@pytest.mark.parametrize(("ranks", "hosts"), [(1000, 40), (1100, 1100)])
def test_a_large_run_has_a_small_page(ranks, hosts):
    stats, page = large_run(ranks, hosts), Page()
    assert os.path.getsize("report.html") < 2_000_000
    assert f"{100 * ranks:,} splits" in page.text and f"8 idlest of {ranks:,}" in page.text
    assert len(stats["by_rank"]) == ranks and len(stats["traffic"]["bytes"]) == 32
    assert len(page.images()[0][0]) <= 512


def test_a_rank_tells_little_however_many_splits_it_maps(monkeypatch):
    clock = itertools.count(began := time.monotonic(), 0.001)
    monkeypatch.setattr(time, "monotonic", clock.__next__)
    world, sizes = World(), []
    world.rank, world.size = 7, 1000
    world.notify = lambda news: sizes.append(len(pickle.dumps(news)))
    trace = Trace(world, detailed=True, timeline=True)
    for _ in range(100_000):
        trace.begin_split(1)
        with trace.phase("read"):
            trace.tick()
        trace.end_split()
    assert len(sizes) * world.size <= 200 * (next(clock) - began)
    assert max(sizes) < 65536 and sizes[-1] < 2048


def test_the_timeline_keeps_every_second_in_its_place():
    timeline = Timeline(2)
    first = account([("map", 0.01), ("map", 29.99), ("wait", 50), ("reduce", 20)]).marks
    for piece in (first[:2], first[1:3], first[2:]):  # each makes the columns merge
        timeline.add(0, piece)
    timeline.add(1, account([("read", 0.02), ("map", 0.06)] * 1250).marks)
    shares = timeline.shares(100)
    times = (np.arange(shares.shape[1]) + 0.5) * 100 / shares.shape[1]
    for phase, start, stop in (("map", 0, 30), ("wait", 30, 80), ("reduce", 80, 100)):
        share = shares[0, :, PHASES.index(phase)]
        assert share[(times > start + 0.5) & (times < stop - 0.5)] == pytest.approx(1, abs=1e-3)
        assert share.mean() == pytest.approx((stop - start) / 100, abs=0.003)
    assert shares[1, :-1, PHASES.index("read")] == pytest.approx(0.25, abs=0.08)


def test_the_page_draws_each_lane_in_its_phases_colours():
    replay([account([("map", 10)]), account([("wait", 5), ("write", 5)])], report="report.html")
    [(pixels, _)] = Page().images()
    rows, cols = (np.array([0.2, 0.7]) * length for length in pixels.shape)
    drawn = [PHASES[pixels[int(row), int(col)]] for row in rows for col in cols]
    assert drawn == ["map", "map", "wait", "write"]


def ranks(*spans, count=4, **amounts):
    return [account(spans, **{"splits": 10, "input_bytes": GIB} | amounts) for _ in range(count)]


@pytest.mark.parametrize(
    ("accounts", "settings", "cause", "words"),
    [
        (ranks(("map", 0.1)), {}, "brief", "too short"),
        (ranks(("read", 1), ("map", 9)), {}, "processor", "Mapping set the pace: it took 90%"),
        (ranks(("read", 8), ("map", 2)), {}, "disk", "at 512.0 MiB/s"),
        (ranks(("map", 2), ("write", 8)), {}, "disk", "Writing the result"),
        (ranks(("map", 2), ("shuffle", 8)), {}, "network", "The shuffle"),
        (ranks(("map", 7), ("spill", 3), spilled_bytes=GIB), {}, "spilling", "--memory-per-rank"),
        (ranks(("map", 10), cores=2), {}, "too few cores", "4 ranks shared the 2 cores"),
        (
            ranks(("map", 6), ("wait", 4), count=3)
            + ranks(("map", 10), count=1, input_bytes=GIB // 2),
            {"hosts": ["a", "b", "c", "tired"]},
            "slow host",
            "on tired mapped 51.2 MiB/s, against 170.7 MiB/s",
        ),
        (
            ranks(("map", 10), count=1) + ranks(("wait", 10), count=3, splits=0, input_bytes=0),
            {"map_ranks": 1},
            "uneven map",
            "Only 1 of 4 ranks had any input to map. Raise --map-ranks",
        ),
        (
            ranks(("wait", 10), count=3) + ranks(("reduce", 10), count=1),
            {},
            "uneven reduce",
            "rank 3 reduced for 10 s, against a mean of 2.5 s",
        ),
        (
            ranks(("map", 6), ("write", 4), count=1) + ranks(("map", 6), ("wait", 4), count=3),
            {},
            "serial work",
            "Rank 0 spent 4 s alone",
        ),
    ],
)
def test_the_verdict_names_the_cause(accounts, settings, cause, words):
    [finding] = replay(accounts, **settings)["findings"]
    assert finding["cause"] == cause and words in f"{finding['text']} {finding['advice']}"


def test_the_verdicts_share_is_of_the_time_that_the_page_shows():
    replay(ranks(("read", 10), ("map", 50)), delay=20, report="report.html")
    share, seconds = re.search(r"it took (\d+)% of the run's ([\d.]+) s", Page().text).groups()
    assert f"Time {seconds} s" in Page().text
    assert (int(share), float(seconds)) == pytest.approx((62.5, 80), abs=1)


def test_the_progress_line_adds_up_the_ranks_of_the_present_step(monkeypatch, capsys):
    monitor = Monitor(World(), Request("job", [], {}, "out.h5", 0), mr.Engine())
    monitor.trace.on_update()
    monitor.trace.steps.append(step := Step((2, 1), "map", 1000))
    for rank, step_id, done in [
        (0, (2, 1), 50),
        (0, (2, 1), 100),
        (1, (2, 1), 150),
        (2, (1, 1), 9),
    ]:
        monitor.receive(rank, (step_id, done, None, None))
    monkeypatch.setattr(time, "monotonic", lambda: step.began + 1500)
    monitor.trace.on_update()
    monitor.trace.on_update()
    assert capsys.readouterr().err == "job: 25:00 map 25%, about 1:15:00 left\n"
