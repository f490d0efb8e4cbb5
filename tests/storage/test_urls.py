"""What needs no server: the names of objects, and reading them in pieces."""

import io
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpimr as mr
from harness import refusal, stops
from mpimr._base.urls import censored, real_path, revealed
from mpimr._storage.paths import public_name, split_dataset
from mpimr._storage.remote import downloads, listings, requests


@pytest.mark.parametrize(
    "name, plain, dataset",
    [
        ("https://me:hidden@host:8/a.nc", "https://host:8/a.nc", None),
        ("https://host/a.nc?sig=hidden", "https://host/a.nc", None),
        ("https://host/a.nc?sig=hidden:/pr", "https://host/a.nc", "/pr"),
        ("https://host/a.nc:/pr?sig=hidden", "https://host/a.nc", "/pr"),
        ("https://host/a.nc?from=s3://b/hidden&c=1", "https://host/a.nc", None),
    ],
)
def test_a_name_keeps_no_secret(name, plain, dataset):
    path, found = split_dataset(known := public_name(name))
    assert (real_path(path), found) == (plain, dataset)
    assert "hidden" not in known + censored(name)
    assert revealed(path) == name.replace(":/pr", "") and public_name(known) == known


def test_urls_that_differ_only_in_their_queries_stay_apart():
    assert len({public_name(f"https://host/get{query}") for query in ("", "?id=1", "?id=2")}) == 3


@pytest.mark.parametrize(
    "words, job, input, options",
    [
        ("takes no password", "wordcount", "s3://key:a/b@bucket/a", {}),
        ("and no query", "wordcount", "s3://bucket/a?versionId=1", {}),
        ("chained", "wordcount", "zip::s3://bucket/a.zip", {}),
        ("no kind of URL", "wordcount", "s4://bucket/a", {}),
        ("must be a str", "wordcount", Path("s3://bucket/a"), {}),
        ("a job must be a local file", "s4://bucket/job.py", "a.npy", {}),
        ("--checkpoint must be a local", "maxpool", "a.npy", {"checkpoint": "s4://bucket/c"}),
        ("--kernel must be a local", "conv2d", "a.npy", {"kernel": "s4://bucket/k.npy"}),
        ("weights must be a local", "aggregate", "a.npy", {"over": "row", "weights": "s4://b/w"}),
    ],
)
def test_a_url_in_the_wrong_place_is_refused(words, job, input, options):
    np.save("a.npy", np.ones((3, 3)))
    with stops(words):
        mr.run(job, input, **options)


DATA = np.random.default_rng(0).bytes(400_000)
places = st.integers(0, len(DATA) + 10)
spans = st.lists(st.tuples(places, st.integers(0, 150_000)), max_size=4)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["read", "expect", "in step", "prefetch"]), spans)))
def test_hints_change_no_byte_and_keep_to_the_memory(steps):
    Path("data").write_bytes(DATA)
    url, cache = Path("data").absolute().as_uri(), downloads._cache
    listings.forget()
    with requests.limited(0, lambda: None) as memory, downloads.ObjectFile(url) as file:
        for action, wanted in steps:
            extents = [(url, start, start + size) for start, size in wanted]
            if action == "prefetch":
                downloads.prefetch(extents)
            elif action != "read":
                downloads.expect(extents, in_step=action == "in step")
            for _, start, stop in extents if action == "read" else ():
                file.seek(start)
                assert file.read(stop - start) == DATA[start:stop]
            held = [piece for own in cache._pieces.values() for piece in own if piece.request]
            assert sum(map(len, held)) <= 1.25 * memory
        file.seek(0)
        assert io.BufferedReader(file).read() == DATA
    downloads.clear()


def test_the_next_task_is_asked_for_whole_if_it_is_a_quarter_of_the_memory():
    Path("data").write_bytes(DATA)
    url = Path("data").absolute().as_uri()
    listings.forget()
    with requests.limited(0, lambda: None) as memory, downloads.ObjectFile(url) as file:
        size = memory // 4
        tasks = [[(url, start, start + size)] for start in range(0, 4 * size, size)]
        downloads.prefetch(tasks[0])
        for number, (task, following) in enumerate(pairwise(tasks)):
            downloads.prefetch(following)
            [pieces] = downloads._cache._pieces.values()
            asked = [piece for piece in pieces if piece.request and piece.start >= number * size]
            assert sum(map(len, asked)) == 2 * size
            downloads.expect(task)
            for piece in asked[: len(asked) // 2]:
                assert file.read(len(piece)) == DATA[piece.start : piece.stop]
    downloads.clear()


def test_a_secret_inside_a_command_reaches_no_batch_script():
    job = (
        "streaming",
        "-input",
        "a.txt",
        "-output",
        "o",
        "-mapper",
        "curl https://ann:pw@127.0.0.1/x",
    )
    assert "would give away" in refusal("submit", "--dry-run", *job, status=2)
