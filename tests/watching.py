"""Reads reports, and makes up runs that are too large or too odd to be had on one machine."""

import base64
import json
import struct
import time
import zlib
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

import mpimr as mr
from mpimr._base.settings import Request
from mpimr._engine.trace import PHASES, RankStats, Step
from mpimr._report.writer import ReportWriter


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.source, self.tags, self._words = Path(path).read_text(), [], []
        assert self.source.endswith("</html>")
        self.feed(self.source)
        self.text = " ".join(" ".join(self._words).split())
        self.state = self.find("body")[0]["data-state"]
        self.refreshes = any(meta.get("http-equiv") == "refresh" for meta in self.find("meta"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._words.append(data)

    def find(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def images(self):
        return [decode_png(base64.b64decode(img["src"].split(",")[1])) for img in self.find("img")]


def decode_png(data):
    """The indices of an unfiltered image, and its palette with opacities."""
    assert data.startswith(b"\x89PNG\r\n\x1a\n")
    chunks, at = {}, 8
    while at < len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4])
        assert zlib.crc32(data[at + 4 : end]) == int.from_bytes(data[end : end + 4])
        chunks[data[at + 4 : at + 8]], at = data[at + 8 : end], end + 4
    width, height = struct.unpack(">II", chunks[b"IHDR"][:8])
    lines = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), np.uint8).reshape(height, 1 + width)
    colours = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)
    return lines[:, 1:], np.column_stack([colours, [*chunks[b"tRNS"]]])


def read_stats(path="stats.json"):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(Path(path).read_text(), parse_constant=refuse)


def account(spans, sent=None, cores=64, splits=0, input_bytes=0, received_bytes=0, **counters):
    """Of a rank that went through these (phase, seconds)."""
    phases, marks = Counter(), [(0,) * (1 + len(PHASES))]
    for phase, seconds in spans:
        phases[phase] += seconds
        marks.append((phases.total(), *(phases[name] for name in PHASES)))
    made = RankStats(dict(phases), counters, split_seconds=phases["map"], marks=marks)
    made.splits, made.mapped_bytes, made.received_bytes = splits, input_bytes, received_bytes
    made.cores, made.peak_memory, made.cpu_seconds = cores, 700 << 20, phases["map"] / 2
    if sent is not None:
        made.sent = made.plus({}, {}, sent).sent
    return made


def replay(accounts, hosts=None, steps=(("map", 0),), delay=0, **engine):
    """Writes the files of a finished run, and returns its figures. Its timeline is `delay` late."""
    began = time.monotonic() - max(made.marks[-1][0] for made in accounts)
    writer = ReportWriter(
        Request("job", ["in.txt"], {}, "out.h5", began - delay),
        mr.Engine(stats="stats.json", **engine),
        hosts or ["host"] * len(accounts),
    )
    for rank, made in enumerate(accounts):
        writer.update(rank, made)
    steps = [Step((1, 0), name, 0, began + start) for name, start in [("plan", 0), *steps]]
    writer.finish(steps, None, None)
    return read_stats()
