"""The launcher as people use it, in headless Chromium. MPIMR_SCREENSHOTS names a folder to fill."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import assert_same, read_matrix
from web_harness import POOLED, add_user, make_root, serving, until

pytestmark = pytest.mark.system

MARKUP = "<img src=x onerror=document.title=1>"
FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server
    --window-size=1200,900
"""


class Visitor:
    """One user, with a browser of their own."""

    def __init__(self, name, url):
        from selenium import webdriver

        browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
        assert browser and driver, "install chromium and chromium-driver"
        self.name, self.url, self.downloads = name, url, Path(f"{name}-downloads").resolve()
        options = webdriver.ChromeOptions()
        options.binary_location = browser
        for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.add_experimental_option(
            "prefs", {"download.default_directory": str(self.downloads)}
        )
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.driver.implicitly_wait(20)

    def sign_in(self):
        self.go(f"/login#{add_user(self.name)}")
        self.click("#sign-in")
        self.sees("#user", self.name)

    def go(self, path):
        self.driver.get(self.url + path)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        self.find(selector).click()

    def text(self, selector, framed=False):
        """Of the page, or of the report in it. Empty if there is no such element."""
        page = "document" + ".querySelector('iframe:not(.loading)')?.contentDocument" * framed
        script = f"return {page}?.querySelector(arguments[0])?.textContent ?? ''"
        return self.driver.execute_script(script, selector)

    def sees(self, selector, text, framed=False):
        until(lambda: text in self.text(selector, framed))

    def fill(self, **fields):
        for name, value in fields.items():
            field = self.find(f"[name='{name.replace('job_', 'job.')}']")
            field.clear()
            field.send_keys(value)

    def start(self, job, **fields):
        self.go(f"/new/{job}")
        self.fill(**fields)
        self.click("#start")
        self.find("#status")

    def download(self, name):
        self.click(".download")
        until((self.downloads / name).exists)
        return self.downloads / name

    def photograph(self, name):
        if folder := os.environ.get("MPIMR_SCREENSHOTS"):
            self.driver.save_screenshot(f"{folder}/{name}.png")


@pytest.fixture
def visit(monkeypatch):
    monkeypatch.setenv("SE_OFFLINE", "true")
    make_root()
    with ExitStack() as stack:
        listed = "--job=listed.py:gated", "--job=listed.py:slow"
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
    assert "open" in ann.text("#result", framed=True)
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
    ann.sees(".fault", "--window takes")
    ann.photograph("refused")
    ann.fill(job_window="2")
    ann.click("#start")
    ann.sees("#status", "failed")
    ann.sees("#error", f"{MARKUP}:4", framed=True)
    ann.photograph("failed")
    assert MARKUP in ann.text(".heading")

    ann.click("#again")
    assert ann.find("#inputs").get_attribute("value") == MARKUP
    ann.start("gated", inputs="gate.txt", ranks="2")
    ann.sees("#state", "running", framed=True)
    ann.click(".cancel")
    ann.sees("#status", "cancelled")
    ann.photograph("cancelled")
    ann.click(".delete")
    ann.driver.switch_to.alert.accept()
    ann.sees("#job-1", MARKUP)
    assert ann.text("#job-2") == ""
    ann.click("#sign-out")
    ann.sees("h1", "Sign in")
