"""The public surface as facts, one to a line. Whatever is added makes new facts, and ends none."""

import dataclasses
import importlib
import inspect
import json
import re
import tomllib
from functools import partial
from pathlib import Path

import numpy as np

import mpimr as mr
import web_harness as web
from harness import ROOT, write_cells
from released.commands import outputs

TEXT = "__len__ __iter__ __getitem__ __array__ lower sizes tolist copy"  # the rest is internal
PROTOCOLS = ("__call__", "__fspath__")


def python():
    Path("in.txt").write_text("a\n")
    samples = {  # some attributes exist only on an instance
        "Conv2d": mr.Conv2d("box:3"),
        "Engine": mr.Engine(),
        "Error": mr.Error(),
        "Pipeline": mr.Pipeline("relu"),
        "Pool": mr.Pool("max"),
        "Result": mr.run("sort", "in.txt", quiet=True),
        "StreamingJob": mr.StreamingJob(),
        "UsageError": mr.UsageError(),
        "job()": mr.job()(lambda line: ()),
        "steps()": mr.steps(lambda *inputs, output: None),
    }
    names = {name: getattr(mr, name) for name in dir(mr) if _public(name) or name == "__version__"}
    classes = {name: value for name, value in names.items() if inspect.isclass(value)}
    for name, value in names.items():
        yield f"mr.{name}"
        if inspect.isfunction(value) or name in classes.keys() - {"Result", "Text"}:
            yield from _signature(f"mr.{name}", value)
    for name, value in classes.items():
        bases = classes | {"Exception": Exception}
        yield from (
            f"mr.{name} is a {b}" for b in bases.keys() - {name} if issubclass(value, bases[b])
        )
    for name, sample in samples.items():
        yield from _attributes(f"mr.{name}", sample)
    yield from (f"mr.Text.{name}" for name in TEXT.split() if hasattr(mr.Text, name))
    yield from (f"mr.{name}.status = {classes[name].status}" for name in ("Error", "UsageError"))
    yield from (f"mr.Engine has the field {field.name}" for field in dataclasses.fields(mr.Engine))


def _public(name):
    return not name.startswith("_")


def _attributes(prefix, sample):
    inherited = dir(Exception) if isinstance(sample, Exception) else ()
    for name in dir(sample):
        if (_public(name) or name in PROTOCOLS) and name not in inherited:
            yield f"{prefix}.{name}"
            if _public(name) and inspect.ismethod(method := getattr(sample, name)):
                yield from _signature(f"{prefix}.{name}", method)


def _signature(prefix, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # an exception's
        return
    required = []
    for place, p in enumerate(parameters):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{prefix}({'*' if p.kind == p.VAR_POSITIONAL else '**'}{p.name})"
            continue
        required += [p.name] * (p.default is p.empty)
        default = "" if p.default is p.empty else f"={p.default!r}"
        where = "" if p.kind == p.KEYWORD_ONLY else f", at {place}"
        yield f"{prefix}({p.name}{default}) is {p.kind.description}{where}"
    yield f"{prefix} requires ({', '.join(required)})"  # one more would break every caller


def command_line():
    first = outputs({"": ["--help"], "list": ["list"], "generate": ["generate", "--help"]})
    commands, kinds = (
        re.findall(r"(?m)^  (\w+)  ", first[k][1].decode()) for k in ("", "generate")
    )
    jobs = re.findall(r"(?m)^\w+", first["list"][1].decode())
    for name in jobs:
        job = getattr(importlib.import_module(f"mpimr.jobs.{name}"), name)
        if isinstance(job, mr.Job):
            yield f"mpimr.jobs.{name}.{name} is named {job.name!r}, with the suffix {job.suffix!r}"
    lines = [*commands, *(f"generate {kind}" for kind in kinds), *(f"run {job}" for job in jobs)]
    for line, (status, text) in outputs({n: [*n.split(), "--help"] for n in lines}).items():
        yield f"mpimr {line} --help exits with {status}"
        text = text.decode()
        if line.startswith("run "):  # these are the same for every job, and `run` has them
            text = re.sub(r"(?ms)^engine options:.*?(^$|\Z)", "", text)
        yield from (f"mpimr {line} {fact}" for fact in _flags(text))


def _flags(text):
    required = []
    for spellings, about in re.findall(r"(?m)^  (-.*?)(?:(?:  +|\n {6,})(.*))?$", text):
        flags = [spelling.split()[0] for spelling in spellings.split(", ")]
        _, _, value = spellings.split(", ")[-1].partition(" ")
        yield from (f"{flag}{' VALUE' if value else ''}" for flag in flags)
        if "|" in value:
            yield from (f"{flags[-1]} may be {choice}" for choice in value.split("|"))
        if default := re.search(r"\(default: (?!inferred|JOB)(\S+)\)$", about):
            yield f"{flags[-1]} defaults to {default[1]}"
        required += flags[-1:] * about.endswith("(required)")
    yield f"requires ({', '.join(sorted(required))})"


def package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield f"is named {project['name']}"
    yield from (f"has the extra {name}" for name in project["optional-dependencies"])
    yield from (f"has the script {name}" for name in project["scripts"])


def launcher():
    web.make_root()
    site = web.Stepped()
    for rule in site.app.url_map.iter_rules():
        address = re.sub(r"<[^>]*>", "*", rule.rule)
        yield from (f"{method} {address}" for method in rule.methods - {"HEAD", "OPTIONS"})

    script = site.script("ann")
    browser = site.browser(script.environ_base["HTTP_AUTHORIZATION"].split()[1])
    forms = {"/login": site.app.test_client()} | {
        f"/new/{j}": browser for j in script.get("/new").json
    }
    for address, client in forms.items():
        page = client.get(address).text
        keys = re.findall(r'<(?:input|select|textarea)\b[^>]*\sname="([^"]+)"', page)
        yield from (f"the form {address} has {key}" for key in keys)
    for job, fields in script.get("/new").json.items():
        yield from (f"GET /new gives {job} {key}" for key in fields)

    yield from _keys("POST /new/* gives ", web.submit(script, "wordcount", "books").json)
    yield from _keys("POST /new/* refuses with ", web.submit(script, "wordcount", "").json)
    for address in ("/", "/jobs/1", "/files"):
        yield from _keys(f"GET {address} gives ", script.get(address).json)


def _keys(prefix, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}{key}"
            yield from _keys(f"{prefix}{key}.", item)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(f"{prefix.removesuffix('.')}[].", item)


def statistics():
    write_cells("in.csv", np.arange(400).reshape(20, 20), "shuffled")
    Path("in.txt").write_text("to be or not to be\n=1+1\n")
    Path("bad.csv").write_text(Path("in.csv").read_text() + "1,x,2\n")
    run = partial(mr.run, overwrite=True, quiet=True)
    saving = {"checkpoint": "saved", "checkpoint_every": 0}
    results = {
        "maxpool": run("maxpool", "in.csv"),
        "wordcount": run("wordcount", "in.txt", output="out.csv", stats="stats.json"),
        "matmul": run("matmul", "in.csv", "in.csv", algorithm="broadcast"),
        "conv2d": run("conv2d", "in.csv", kernel="box:3", kernel_via="mapper"),
        "sumpool": run("sumpool", "bad.csv", max_bad_records=1),
        "sort": run("sort", "in.txt", **saving),
        "streaming": run("streaming", "in.txt", mapper="cat"),
    }
    for job, result in results.items():
        yield from (f"{job} counts {name}" for name in result.counters)
    stats = json.loads(Path("stats.json").read_text())
    yield from _keys("--stats has ", stats)


PARTS = {part.__name__: part for part in (python, command_line, package, launcher, statistics)}
