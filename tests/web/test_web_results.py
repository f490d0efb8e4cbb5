"""A result's values on its job's page."""

import html
import re
from pathlib import Path

import numpy as np
import pytest

from mpimr._web import result
from web_harness import TAS, Stepped, drawn, make_climate, make_crawl, make_root

WORDS = [[f"w{i:03}", str(i % 3 + 1)] for i in range(250)]


@pytest.fixture
def server():
    make_root()
    Path("root/words.txt").write_text("".join(f"{word}\n" * int(n) for word, n in WORDS))
    return Stepped()


def values(page):
    rows = re.findall(r"<tr><th>[^<]*</th>(?=<td)(.*)</tr>", page.text)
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
    ann = server.browser()
    shown = [[*map(values, pages(ann, it.request.full_path, 1))] for it in pages(ann, "/jobs/1", 0)]
    assert np.array(shown, int).tolist() == stack.tolist()


def heads(page):
    """Of the columns, and of the rows."""
    top, _, body = page.text.partition("<tbody>")
    return [re.findall(r"<th(?: [^>]*)?>([^<]*)", part) for part in (top, body)]


def ticks(page, side):
    """Where each is, from 0 to 1, by its text."""
    ruler = page.text.partition(f'class="ruler {side}"')[2].partition("</div>")[0]
    found = re.findall(r'([\d.]+)%" ?(?:class="\w+")?><line[^>]*><text[^>]*>([^<]*)', ruler)
    return {text: float(at) / 100 for at, text in found}


@pytest.mark.parametrize("order", ["time,lat,lon", "time,lon,lat"])
def test_each_tick_of_a_map_is_at_its_cell(server, order):
    make_climate()
    server.finished("convert", "climate/two.nc:/tas", transpose=order)
    page = server.browser().get("/jobs/1?channel=2")
    assert re.search(r"selected>2001-03-01</option>.*\s+3 of 3", page.text)
    assert "lat (degrees_north)" in page.text.partition('class="title down"')[2][:30]
    pixels = drawn(re.search(r'href="(data:[^"]*)', page.text)[1])
    down, across = ticks(page, "down"), ticks(page, "across")
    assert [*down] == ["70", "30", "10", "-30", "-70"] and len(across) == 4
    for lat, y in down.items():
        for lon, x in across.items():
            level = pixels[int(y * pixels.shape[0]), int(x * pixels.shape[1])]
            cell = TAS[0, (int(lat) + 70) // 20, int(lon) // 30]
            assert level == round(cell / TAS[0].max() * 254)
    lats, lons = [*map(str, range(-70, 90, 20))], [*map(str, range(0, 360, 30))]
    assert heads(page) == (
        [["lat \\ lon", *lons], lats] if order.endswith("lon") else [["lon \\ lat", *lats], lons]
    )


def test_a_result_of_several_variables(server):
    make_climate()
    server.finished("convert", "climate/two.nc", ".nc", variables="all", report="report.html")
    pr, tas = (server.browser().get(f"/jobs/1?variable={n}&channel=1") for n in (0, 7))
    assert np.array([values(pr), values(tas)], float).tolist() == [
        (-TAS[1]).tolist(),
        TAS[1].tolist(),
    ]
    assert "<h2>tas" in tas.text and "several variables" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("suffix", "stat"),
    [(".h5", "max"), (".nc", "min,max"), (".npy", "max"), (".parquet", "min,max")],
)
def test_statistics_along_one_axis(server, suffix, stat):
    make_climate()
    server.finished("aggregate", "climate/two.nc:/tas", suffix, over="lat,lon", stat=stat)
    page = server.browser().get("/jobs/1")
    names, rows = stat.split(","), values(page)
    expected = np.transpose([getattr(TAS, name)(axis=(1, 2)) for name in names])
    assert np.array([row[-len(names) :] for row in rows], float).tolist() == expected.tolist()
    if suffix in (".h5", ".nc"):
        assert (
            heads(page)[1] == [*ticks(page, "across")] == ["2001-01-01", "2001-02-01", "2001-03-01"]
        )
        assert page.text.count('<path d="M') == len(names)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_documents_have_a_column_for_each_key(server, suffix):
    make_crawl()
    server.finished("dedup", "crawl", suffix)
    page = server.browser().get("/jobs/1")
    assert "4 documents kept, 2 removed" in page.text and heads(page)[0] == ["", "text", "meta"]
    assert values(page)[:2] == [["one", '{"at": "a0"}'], ["<b>two", '{"at": "a1"}']]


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
