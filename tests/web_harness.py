"""A launcher for tests: in this process with a scheduler that is stepped by hand, or for real."""

import base64
import html
import json
import re
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import mpimr as mr
from harness import cli, finish, start, until, write_cells
from mpimr._web.app import create_app
from mpimr._web.config import Config
from mpimr._web.site import Site
from watching import decode_png

MATRIX = np.random.default_rng(7).integers(0, 256, (12, 18))
POOLED = MATRIX.reshape(4, 3, 6, 3).max(axis=(1, 3))
TAS = np.arange(3 * 8 * 12.0).reshape(3, 8, 12)

# Jobs for an operator to list. `gated` holds at each line until a file of that name exists. So does
# `slow`, but it yields as it waits, which lets its rank attend to the report.
JOBS = """
import os
import time
from pathlib import Path

import mpimr as mr

@mr.job(reduce=mr.sum)
def gated(line):
    while not Path(__file__).with_name(line).exists():
        time.sleep(0.02)
    yield line, 1

@mr.job(reduce=mr.sum, batch=True)
def slow(lines):
    while not all(Path(__file__).with_name(line).exists() for line in lines):
        time.sleep(0.02)
        yield lines, 0
    yield lines, 1

@mr.job(reduce=mr.sum)
def grep(line, *, pattern="", command="", tag="", stop: Path | None = None, most: int = 9):
    if pattern in line:
        yield line, 1

@mr.job(reduce=mr.sum)
def killed(line):
    os.kill(os.getpid(), 9)
    yield line, 1

def scale(key, values, *, factor: float):
    yield key, factor * sum(values)

@mr.job(reduce=scale)
def scaled(line):
    yield line, 1

@mr.job(reduce=mr.sum)
def needy(line, *, pattern: str):
    yield line, 1
"""


def make_root():
    """`root/` with a few inputs, and beside it `outside/` and the operator's jobs."""
    for folder in ("root/books", "outside"):
        Path(folder).mkdir(parents=True)
    write_cells("root/cells.csv", MATRIX)
    Path("root/books/one.txt").write_text("to be or not to be\n")
    Path("root/books/two.txt").write_text("be quick\n")
    Path("root/gate.txt").write_text("open\n")
    Path("outside/secret.txt").write_text("1,2\n3,4\n")
    Path("listed.py").write_text(JOBS)
    return Path("root").resolve()


def make_climate():
    """`root/climate/two.nc`, whose latitudes start in the south. `tas` grows north and east."""
    import netCDF4

    Path("root/climate").mkdir()
    axes = {
        "time": ("days since 2001-01-01", [0, 31, 59]),
        "lat": ("degrees_north", np.arange(-70.0, 90, 20)),
        "lon": ("degrees_east", np.arange(0.0, 360, 30)),
    }
    with netCDF4.Dataset("root/climate/two.nc", "w") as file:
        for name, (units, values) in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", [name])[:] = values
            file[name].units = units
        for name, units, values in (("pr", "mm", -TAS), ("tas", "K", TAS)):
            file.createVariable(name, "f4", [*axes])[:] = values
            file[name].units = units


def make_crawl():
    """`root/crawl`, with six documents of which two are copies."""
    Path("root/crawl").mkdir()
    for name, texts in {"a": ["one", "<b>two", "one"], "b": ["three", "<b>two", "four"]}.items():
        pages = ({"text": text, "meta": {"at": f"{name}{n}"}} for n, text in enumerate(texts))
        Path(f"root/crawl/{name}.jsonl").write_text("".join(f"{json.dumps(p)}\n" for p in pages))


def drawn(address):
    """The levels of the pixels in a heat map's data: address."""
    return decode_png(base64.b64decode(address.partition(",")[2]))[0]


class Stepped:
    def __init__(self, **settings):
        self.site = Site(Config(**{"root": "root", "ranks": 2} | settings))
        self.app = create_app(self.site)

    def script(self, name):
        """A client that sends its token with each request."""
        client = self.app.test_client()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {self.site.users.add(name)}"
        return client

    def browser(self, token=None):
        """A client that has signed in; with no token, as ann."""
        client, token = self.app.test_client(), token or self.site.users.add("ann")
        form = {"token": token, "csrf": form_key(client.get("/login"))}
        assert client.post("/login", data=form).status_code == 303
        return client

    def finished(self, job, source, suffix=".h5", **options):
        """Gives ann a finished job, which is run in this process. Returns its number."""
        runs, output = self.site.runs, f"result{suffix}"
        run = runs.find("ann", runs.add("ann", job, {"inputs": source}, 1, output, None))
        run.folder.prepare({})
        options |= {"stats": run.folder.path / "stats.json", "quiet": True}
        mr.run(job, f"root/{source}", output=run.result, **options)
        runs.begin(run, "local")
        runs.end(run, "finished")
        return run.id

    def settle(self, client, number):
        """Steps the scheduler until the job has ended."""

        def ended():
            self.site.scheduler.step()
            job = client.get(f"/jobs/{number}").json
            return job["ended"] and job

        return until(ended)


def form_key(page):
    return re.search(r'name="csrf" value="([^"]+)"', page.text)[1]


def hidden(page):
    found = re.findall(r'<input type="hidden" name="([\w.]+)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in found}


def submit(client, job, inputs, **fields):
    """`job_window` stands for the field job.window."""
    fields = {re.sub(r"^(job|engine)_", r"\1.", key): value for key, value in fields.items()}
    return client.post(f"/new/{job}", data={"inputs": inputs, **fields})


def add_user(name):
    return cli("serve", "--root", "root", "--add-user", name).stdout.strip()


@contextmanager
def serving(*flags, **settings):
    """Runs `mpimr serve` on a free port of loopback. Gives its process, with `url` set."""
    server = start("-m", "mpimr", "serve", "--root", "root", "--port", "0", *flags, **settings)
    try:
        server.url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        yield server
    finally:
        server.terminate()
        finish(server, status=None)


def ask(url, token, form=None):
    data = None if form is None else urllib.parse.urlencode(form).encode()
    request = urllib.request.Request(url, data, {"Authorization": f"Bearer {token}"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=30) as response:
        body = response.read()
        return json.loads(body) if response.headers["Content-Type"] == "application/json" else body
