"""Inputs in an S3 server on loopback, where each request waits for 30 ms. It shares the cores."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from bench import object_store
from bench.case import Case
from bench.cases.large import SALES
from bench.cases.tables import CORPUS
from bench.cases.user_jobs import JOBS, OUT, ROUNDING
from bench.contestants import Argument, Mpimr, Script, Turn
from bench.inputs import Input
from bench.object_store import BUCKET
from bench.targets import Target, peak_under
from bench.workspace import Workspace

DELAY, BUDGET = 0.03, ("--memory-per-rank", "512M")


class _InStore(Turn):
    def spell(self, argument: Argument) -> str:
        if isinstance(argument, Input):
            return f"s3://{BUCKET}/{argument.name(self.workspace.scale)}"
        return super().spell(argument)


@dataclass(frozen=True)
class MpimrOnStore(Mpimr):
    def prepare(self, turn: Turn) -> list[str]:
        return super().prepare(_InStore(**vars(turn)))


@dataclass(frozen=True)
class Download(Script):
    def prepare(self, turn: Turn) -> list[str]:
        return super().prepare(_InStore(**vars(turn)))


@contextmanager
def _serving(data: Input, workspace: Workspace) -> Iterator[None]:
    if not shutil.which("minio"):  # its contestants are then reported as not run
        yield
        return
    path = data.path(workspace)
    with (
        tempfile.TemporaryDirectory(dir=workspace.data) as folder,
        object_store.minio(Path(folder)) as port,
        object_store.far_away(port, DELAY) as far,
        patch.dict(os.environ, object_store.environment(far)),
    ):
        with closing(object_store.client(port)) as s3, open(path, "rb") as file:
            s3.put_object(Bucket=BUCKET, Key=path.name, Body=file)
        yield


def from_store(name: str, title: str, job: str, data: Input, output: str, **how: bool) -> Case:
    arguments = job, data, *BUDGET
    contestants = [
        MpimrOnStore("mpimr", arguments, output, peer="s3fs"),
        Mpimr("mpimr, local", arguments, output),
        Download("a download", ("s3fs_download", data), None, peer="s3fs"),
    ]
    over_the_slower = Target(
        "time of mpimr over the slower of the local job and a download",
        lambda it: it.seconds("mpimr") / max(it.seconds("mpimr, local"), it.seconds("a download")),
        high=1.5,
    )
    case = Case(f"store-{name}", title, contestants, [over_the_slower, peak_under(700)], ROUNDING)
    return replace(case, floor=False, setting=partial(_serving, data), **how)


CASES = [
    from_store("wordcount", "wordcount, 500 MB in S3", "wordcount", CORPUS, "out.h5"),
    from_store(
        "sum",
        "Sum by key: 100 million Parquet rows in S3, 37 million keys",
        *(f"{JOBS}:unsorted_totals", SALES, OUT),
        any_order=True,
    ),
]
