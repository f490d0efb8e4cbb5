"""A result's values on its job's page."""

import html
import re
from pathlib import Path

import numpy as np
import pytest

from mpimr._web import result
from web_harness import Stepped, make_root

WORDS = [[f"w{i:03}", str(i % 3 + 1)] for i in range(250)]


@pytest.fixture
def server():
    make_root()
    Path("root/words.txt").write_text("".join(f"{word}\n" * int(n) for word, n in WORDS))
    return Stepped()


def values(page):
    rows = re.findall(r"<tr><th>\d+</th>(.*)</tr>", page.text)
    return [[*map(html.unescape, re.findall(r"<td[^>]*>([^<]*)", row))] for row in rows]


def link(page, label, axis="row"):
    pager = page.text.partition(f'id="pager-{axis}"')[2].partition("</nav>")[0]
    found = re.search(f'href="([^"]*)">{label}<', pager)
    return found and html.unescape(found[1])


def pages(client, address, axis="row"):
    while address:
        yield (page := client.get(address))
        address = link(page, "Next", axis)


@pytest.mark.parametrize("suffix", [".h5", ".csv", ".tsv", ".txt", ".jsonl", ".parquet"])
def test_the_pages_of_a_table_hold_all_its_rows(server, suffix):
    server.finished("wordcount", "words.txt", suffix, memory_per_rank="16K")
    ann = server.browser()
    first, second, third = pages(ann, "/jobs/1")
    assert values(first) + values(second) + values(third) == WORDS
    assert "201\u2013250 of 250" in third.text and not link(first, "Previous")
    assert values(ann.get(link(first, "Last"))) == WORDS[200:]
    assert values(ann.get(link(third, "Previous"))) == WORDS[100:200]
    for start, shown in [("-5", WORDS[:100]), ("x", WORDS[:100]), ("9" * 30, WORDS[-1:])]:
        assert values(ann.get(f"/jobs/1?row={start}")) == shown


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".csv", ".txt", ".tif", ".nc"])
def test_the_pages_of_a_matrix_hold_all_its_cells(server, suffix):
    np.save("root/m.npy", matrix := np.arange(110 * 23).reshape(110, 23))
    server.finished("convert", "m.npy", suffix)
    ann = server.browser()
    bands = [[*pages(ann, page.request.full_path, "col")] for page in pages(ann, "/jobs/1")]
    shown = np.block([[np.array(values(page), int) for page in band] for band in bands])
    assert shown.tolist() == matrix.tolist()


def test_a_stack_is_shown_by_channel(server):
    np.save("root/m.npy", stack := np.arange(48).reshape(2, 2, 3, 4))
    server.finished("convert", "m.npy")
    shown = [values(page) for page in pages(server.browser(), "/jobs/1", "channel")]
    assert np.array(shown, int).tolist() == stack.reshape(4, 3, 4).tolist()


def test_a_sparse_result_is_shown_as_its_cells(server):
    np.save("root/m.npy", np.diag([5, 0, 7]))
    server.finished("convert", "m.npy", ".csv", sparse=True)
    assert values(server.browser().get("/jobs/1")) == [["0", "0", "5"], ["2", "2", "7"]]


def test_the_pages_of_long_text_end_at_the_limit(server, monkeypatch):
    monkeypatch.setattr(result, "MAX_TEXT", 7 * 149)
    for suffix, rows in ((".tsv", 150), (".h5", 250)):
        shown = [
            *pages(server.browser(), f"/jobs/{server.finished('wordcount', 'words.txt', suffix)}")
        ]
        assert [row for page in shown for row in values(page)] == WORDS[:rows]
        assert ("end after 150 rows" in shown[0].text) == (rows < 250)


def test_odd_results(server):
    Path("root/odd.txt").write_bytes(b"<b>\xff\x07\n")
    Path("root/empty.txt").touch()
    for source in ("odd.txt", "empty.txt", "words.txt"):
        server.finished("sort", source)
    Path("root/.mpimr-serve/runs/3/result.h5").write_text("damaged")
    odd, empty, damaged = map(server.browser().get, ("/jobs/1", "/jobs/2", "/jobs/3"))
    assert values(odd) == [["<b>\\xff\\x07"]] and "<b>" not in odd.text
    assert values(empty) == [] and "0 rows" in empty.text
    assert "cannot be shown here: result.h5" in damaged.text
