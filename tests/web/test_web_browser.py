"""The launcher as people use it, in a real browser."""

import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from browser import Visitor

from harness import assert_same, read_matrix, until, write_cells
from https_proxy import HOST, https_proxy
from web_harness import POOLED, add_user, ask, drawn, make_climate, make_crawl, make_root, serving

pytestmark = pytest.mark.system

MARKUP = "<img src=x onerror=document.title=1>"
# What sticks out of the window, or needs scrolling sideways. Only a result's values may.
OVERFLOWING = """
const pages = [document, ...[...document.querySelectorAll("iframe")].map((f) => f.contentDocument)];
return pages.flatMap((page) => [...page.querySelectorAll("body *")].filter((each) => {
  const { left, right } = each.getBoundingClientRect();
  const outside = left < 0 || right > page.documentElement.clientWidth + 0.5;
  return outside && each.checkVisibility() && !each.closest(".values table");
})).map((each) => each.outerHTML.slice(0, 80));
"""
IN_VIEW = """
const { top, bottom } = document.querySelector(arguments[0]).getBoundingClientRect();
return top >= 0 && top < bottom && bottom <= innerHeight;
"""


@pytest.fixture(autouse=True)
def _root(monkeypatch):
    monkeypatch.setenv("SE_OFFLINE", "true")
    make_root()


@pytest.fixture
def visit():
    with ExitStack() as stack:
        listed = (f"--job=listed.py:{name}" for name in ("gated", "slow", "killed"))
        server = stack.enter_context(serving("--ranks", "4", *listed))
        stack.callback(Path("open").touch)  # so that no job is left waiting

        def visit(name):
            visitor = Visitor(name, server.url)
            stack.callback(visitor.driver.quit)
            visitor.sign_in()
            return visitor

        yield visit


def test_two_users_at_once(visit):
    ann, bob = visit("ann"), visit("bob")
    ann.start("slow", inputs="gate.txt", ranks="2")
    ann.sees("#state", "running", framed=True)
    ann.driver.execute_script("window.neverReloaded = true")
    elapsed = ann.text("#elapsed", framed=True)
    until(lambda: ann.text("#elapsed", framed=True) not in ("", elapsed))
    ann.photograph("running")

    bob.click(".catalog a[href$=maxpool]")
    bob.click("[data-browse=inputs]")
    bob.click("#picker[open] .file")
    bob.fill(job_window="3", ranks="2")
    bob.photograph("form")
    bob.click("#start")
    bob.sees("#status", "finished")
    bob.sees("#state", "finished", framed=True)
    bob.photograph("finished")
    assert_same(read_matrix(bob.download("maxpool-2.h5")), POOLED)

    bob.start("sort", inputs="books", ranks="3")
    bob.sees(".waiting", "Next in the queue")
    bob.go("/")
    assert "2 of 4 ranks" in bob.text("#load")
    assert "slow" not in bob.text("main")
    bob.photograph("list")
    assert ann.text("#status") == "running"

    Path("open").touch()
    ann.sees("#state", "finished", framed=True)
    ann.sees("#result", "open")
    assert ann.driver.execute_script("return window.neverReloaded")
    bob.sees("#job-3", "finished")
    assert bob.download("sort-3.txt").read_text() == "be quick\nto be or not to be\n"
    assert ann.driver.get_log("browser") == bob.driver.get_log("browser") == []
    ann.go("/jobs/2")
    assert "You have no job 2" in ann.text("main")


def test_failing_cancelling_and_deleting(visit):
    Path("root", MARKUP).write_text(f"0,0,1\n0,1,2\n1,0,3\n1,1,{MARKUP}\n")
    ann = visit("ann")
    ann.go("/new/maxpool")
    ann.click("[data-browse=inputs]")
    assert ann.find("#picker[open] .file span").text == MARKUP
    ann.photograph("picker")
    ann.click("#picker .file")
    ann.fill(job_window="wide", ranks="1")
    ann.click("#start")
    ann.sees(".fault", "“Window” takes")
    ann.photograph("refused")
    ann.fill(job_window="2")
    ann.click("#start")
    ann.sees("#status", "failed")
    assert ann.text("#error").startswith(f"{MARKUP}:4")
    ann.photograph("failed")
    assert MARKUP in ann.text(".heading")

    ann.click("#again")
    assert ann.find("#inputs").get_attribute("value") == MARKUP
    ann.start("gated", inputs="gate.txt", ranks="2")
    ann.sees("#state", "running", framed=True)
    ann.click(".cancel")
    ann.sees("#status", "cancelled")
    ann.photograph("cancelled")
    assert "You cancelled this job after" in ann.visible() and "SIGTERM" not in ann.visible()
    ann.click(".delete")
    ann.driver.switch_to.alert.accept()
    ann.sees("#job-1", MARKUP)
    assert ann.text("#job-2") == ""
    ann.click("#sign-out")
    ann.sees("h1", "Sign in")


def test_filling_in_a_form(visit):
    Path("root/books/no\xa0break ").write_text("be\n")
    ann = visit("ann")
    ann.go("/new/sort")
    ann.pick("books", "no\xa0break ")
    ann.click(".side a[href*=maxpool]")
    ann.sees("h1", "maxpool")
    assert ann.value("#inputs") == "books/no\xa0break /"

    ann.fill(inputs="cells.csv")
    for fold in ann.driver.find_elements("css selector", "summary"):
        fold.click()
    for switch, formats in [
        ("sparse", ".h5 .csv .tsv .txt .jsonl .parquet"),
        ("sparse", ".h5 .npy .csv .tsv .txt .tif .nc"),
        ("compress", ".tif .nc"),
    ]:
        ann.click(f"[name='job.{switch}']")
        assert ann.texts("#format option") == formats.split()
    ann.click("[name='job.compress']")

    for field, value, words in [
        ("engine.split_size", "big", "“Split size” takes"),
        ("job.window", "0", "“Window” is from 1"),  # which only planning the job shows
        ("engine.input_format", "excel", "“Input format” takes"),
    ]:
        ann.fill(**{field: value})
        ann.send()
        fault = f"[id='{field}-note'] .fault"
        assert words in ann.text(fault) and ann.driver.execute_script(IN_VIEW, fault)
        assert ann.driver.switch_to.active_element.get_attribute("name") == field
        ann.photograph("wrong-field")
        ann.fill(**{field: ""})
        ann.driver.execute_script(
            "for (const d of document.querySelectorAll('details')) d.open = 1"
        )

    ann.go("/new/wordcount")
    ann.fill(inputs="books/no\xa0break /", ranks="2")
    ann.pick("books", "Use this folder")
    ann.send()
    ann.sees("#inputs-note .fault", "is among the inputs twice")
    ann.photograph("repeated")
    ann.fill(inputs="books")
    ann.driver.execute_script("start.click(); setTimeout(() => start.click(), 100)")
    ann.sees("#status", "finished")
    assert ann.texts("#values td")[:2] == ["be", "4"]
    ann.go("/")
    assert ann.texts(".jobs .id") == ["#1"]

    ann.go("/new/sort")
    ann.fill(inputs="gate.txt")
    for number in (2, 3):  # going back and starting again is no double click
        ann.send()
        ann.sees("h1", f"#{number}")
        ann.driver.back()
        until(lambda: ann.value("#inputs") == "gate.txt")


def test_reading_and_reusing_results(visit):
    Path("root/words.txt").write_text("".join(f"w{i:03} " * (250 - i) for i in range(250)))
    counts = [text for i in range(250) for text in (f"w{i:03}", str(250 - i))]
    ann = visit("ann")
    ann.start("wordcount", inputs="words.txt", job_top="20", ranks="1")
    ann.sees("#result", "20 rows")
    assert ann.texts("#values td") == counts[:40] and not ann.texts(".pager")
    box = ann.find(".values")
    assert box.get_property("scrollHeight") == box.get_property("clientHeight")
    ann.photograph("small-result")

    ann.start("wordcount", inputs="words.txt", ranks="1")
    ann.sees("#result", "250 rows")
    ann.click(".pager .next")
    ann.sees(".pager", "Rows 101")
    assert ann.texts("#values td") == counts[200:400]
    ann.photograph("large-result")

    ann.start("gated", inputs="gate.txt", ranks="4")
    for _ in range(21):  # so that the first result is far from the latest
        ask(f"{ann.url}/new/sort", ann.token, {"inputs": "books"})
    for number in range(4, 25):
        ask(f"{ann.url}/jobs/{number}/cancel", ann.token, {})
    ann.go("/new/sort")
    ann.pick("Your results", "@1 wordcount")
    ann.send()
    ann.sees("#status", "queued")
    ann.go("/jobs/1")
    ann.click(".delete")
    ann.driver.switch_to.alert.accept()
    ann.sees("#refusal", "sort #25 (queued)")
    ann.photograph("kept")

    cookie = ann.driver.get_cookies()[0]
    ann.click("#sign-out")
    ann.sees("h1", "Sign in")
    ann.driver.add_cookie(cookie)
    ann.go("/jobs/2?row=200")
    ann.fill(token="wrong")
    ann.click("#sign-in")
    ann.sees(".fault", "not valid")
    ann.fill(token=ann.token)
    ann.click("#sign-in")
    ann.sees(".pager", "Rows 201")


def test_pooling_a_cube(visit):
    make_climate()
    ann = visit("ann")
    ann.use_screen(1280, 800)
    ann.go("/new/maxpool")
    ann.pick("climate", "two.nc")
    ann.sees("#variables", "Choose a variable of climate/two.nc")
    assert ann.texts(".variable b") == ["pr", "tas"]
    assert ann.texts(".variable code") == ["time=3, lat=8, lon=12"] * 2
    ann.photograph("variables")

    ann.send()
    advised = re.search(r"name one as (\S+):/path, from (/\w+)", ann.text(".fault"))
    ann.fill(inputs=f"{advised[1]}:{advised[2]}")
    ann.sees(".variable[aria-pressed=true]", "pr")
    ann.click(".variable[aria-pressed=false]")
    ann.sees(".variable[aria-pressed=true]", "tas")
    assert ann.value("#inputs") == "climate/two.nc:/tas"
    assert "lat -70 to 70 degrees_north" in ann.text("#variables")

    ann.fill(job_window="lat=4 lon=4", ranks="1")
    ann.send()
    ann.sees("#result", "time=3, lat=2, lon=3")
    assert ann.driver.execute_script(IN_VIEW, ".plot")
    assert ann.texts(".plot .title") == ["lat (degrees_north)", "lon (degrees_east)"]
    assert ann.texts(".ruler text") == ["40", "-40", "45", "165", "285"]
    pixels = drawn(ann.find(".drawing image").get_dom_attribute("href"))
    assert (pixels[0, -1], pixels[-1, 0]) == (254, 0)
    ann.photograph("cube")
    ann.click("#pager-0 option:last-child")
    ann.sees("#pager-0", "3 of 3")
    assert ann.text("#pager-0 :checked") == "2001-03-01" and ann.texts("#values td")[-1] == "287"
    ann.sees("#state", "finished", framed=True)
    assert "mpimr-root" not in ann.text("html", framed=True) + ann.text("html")


def test_aggregate_and_dedup(visit):
    make_climate()
    make_crawl()
    ann = visit("ann")
    ann.use_screen(1280, 800)
    ann.go("/new/aggregate")
    ann.fill(inputs="climate/two.nc:/tas", job_over="lat,lon", job_stat="mean,max", ranks="1")
    ann.send()
    assert "needs “Weights”: area" in ann.text("[id='job.weights-note'] .fault")
    ann.fill(job_weights="none")
    ann.send()
    ann.sees("#status", "finished")
    assert ann.texts("#values th")[:4] == ["time", "mean", "max", "2001-01-01"]
    assert ann.texts("#values td") == ["47.5", "95", "143.5", "191", "239.5", "287"]
    assert ann.texts(".title.down") == ["mean", "max"]
    assert ann.driver.execute_script(IN_VIEW, ".plot + .plot path")
    ann.photograph("aggregate")

    ann.go("/new/dedup")
    ann.pick("crawl", "Use this folder")
    ann.click("[name='job.near']")
    ann.fill(ranks="1")
    ann.send()
    ann.sees("#result", "4 documents kept, 2 removed")
    assert ann.texts("#values td")[::2] == ["one", "<b>two", "three", "four"]
    ann.photograph("dedup")
    assert len(ann.download("dedup-2.jsonl").read_text().splitlines()) == 4


def test_advice_suits_the_form(visit):
    ann = visit("ann")
    ann.go("/new/conv2d")
    ann.fill(inputs="s3://bucket/a.nc", job_kernel="sobel")
    ann.send()
    assert "takes no URL" in ann.text("#inputs-note .fault")
    assert "try sobel-x or sobel-y" in ann.text("[id='job.kernel-note'] .fault")
    for ranks in "12":
        ann.start("killed", inputs="gate.txt", ranks=ranks)
        ann.sees("#error", "killed or crashed")
        assert not re.search("--checkpoint|SIG|signal", ann.visible())
    ann.photograph("killed")


def test_two_tabs(visit):
    ann = visit("ann")
    tabs = ann.driver.switch_to

    def sign_in():
        ann.sees("h1", "Sign in")
        ann.fill(token=ann.token)
        ann.click("#sign-in")
        ann.sees("#user", "ann")

    def sign_out():
        tabs.window(first)
        ann.go("/")
        ann.click("#sign-out")
        ann.sees("h1", "Sign in")

    first = ann.driver.current_window_handle
    sign_out()
    tabs.new_window()
    second = ann.driver.current_window_handle
    ann.go("/new/maxpool")
    tabs.window(first)
    sign_in()
    tabs.window(second)
    sign_in()

    ann.fill(inputs="cells.csv", job_window="3", ranks="1")
    ann.click("[name='job.ceil']")
    for action in ("[data-browse=inputs]", "#start"):
        sign_out()
        tabs.window(second)
        ann.click(action)
        ann.sees("main", "Your form is kept")
        ann.photograph("signed-out")
        sign_in()
        ann.sees("#restored", "has not been started")
        assert [ann.value("#inputs"), ann.value("[name='job.window']")] == ["cells.csv", "3"]
        assert ann.find("[name='job.ceil']").is_selected()
    ann.photograph("restored")
    ann.send()
    ann.sees("h1", "maxpool #1")
    ann.sees("#status", "finished")


def test_a_phone_shows_all(visit):
    def fits(name):
        ann.photograph(f"phone-{name}")
        assert ann.driver.execute_script(OVERFLOWING) == []

    long = "a_name_with_no_place_to_break_it_" * 2 + ".csv"
    write_cells(f"root/{long}", np.ones((300, 300), int))
    ann = visit("ann")
    ann.use_screen(360, 740, mobile=True)
    ann.go("/new/matmul")
    ann.fill(inputs=f"{long}\n{long}", ranks="3")
    for fold in ann.driver.find_elements("css selector", "summary"):
        fold.click()
    fits("form")
    ann.click("[data-browse=inputs]")
    ann.find("#picker[open] .file")
    fits("picker")
    ann.click("#picker form .quiet")
    ann.send()
    ann.sees("#status", "finished")
    ann.click("#values summary")
    fits("job")
    ann.go("/jobs/1/report")
    fits("report")
    ann.go("/")
    assert re.search(r"(?s)3 ranks.*\d s", ann.find("#job-1").text)
    fits("list")

    make_climate()
    ann.go("/new/maxpool?inputs=climate:/tas&ranks=1")
    ann.find(".variable")
    fits("variables")
    ann.send()
    ann.find(".plot")
    fits("map")


def test_watching_a_scan(visit):
    np.save("root/m.npy", np.ones((60, 60)))
    ann = visit("ann")
    # It is one batch of cells, and the padding gives it many windows to test.
    fields = "job.algorithm=scan&job.kernel=box:1&job.padding=400&engine.split_size=1M"
    ann.go(f"/new/conv2d?inputs=m.npy&ranks=1&{fields}")
    ann.send()
    until(lambda: re.match(r"[1-9]\d?%of the map", ann.text("#progress dd", framed=True)))
    ann.sees("#status", "finished")
    ann.sees("#verdict", "Mapping set the pace", framed=True)
    time = re.search(r"of the run's ([\d.]+ m?s)", ann.text("#verdict", framed=True))[1]
    assert ann.text("#elapsed dd", framed=True).startswith(time)


def test_behind_a_proxy_that_speaks_https():
    with serving("--https") as server, https_proxy(server.url) as url, ExitStack() as stack:
        ann = Visitor("ann", url)
        stack.callback(ann.driver.quit)
        ann.go("/new/maxpool")
        ann.fill(token=add_user("ann"))
        ann.click("#sign-in")
        ann.pick("cells.csv")
        ann.fill(job_window="3")
        ann.send()
        ann.sees("#state", "finished", framed=True)
        assert ann.driver.current_url == f"{url}/jobs/1"
        ann.sees("#status", "finished")
        assert_same(read_matrix(ann.download("maxpool-1.h5")), POOLED)
        assert ann.driver.get_log("browser") == []

        ann.driver.get(server.url.replace("127.0.0.1", HOST))  # the cookie must not follow
        assert ann.text("h1") == "Sign in"
