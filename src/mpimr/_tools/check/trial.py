"""One run of a job on a sample. Each has its own processes, so no state passes between two."""

import gc
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mpimr._api.catalog import find_job
from mpimr._api.run import run
from mpimr._api.sandbox import Sandbox
from mpimr._base.errors import Error
from mpimr._base.settings import Engine
from mpimr._inputs.readers import Reader
from mpimr._kinds.tables.job import TableJob
from mpimr._kinds.tables.spec import Mapper, TableSpec
from mpimr._launch.remote import call_on_ranks
from mpimr._tools.check.sample import Sample


@dataclass(frozen=True)
class Trial:
    job: str
    inputs: list[str]
    options: dict[str, Any]
    engine: Engine
    records: int
    fresh: bool = False  # spawn a new interpreter, with another hash() seed, instead of forking
    # The other fields apply only to table jobs.
    small: bool = False
    backwards: bool = False
    partitions: int = 1  # unless the job states its own
    only_mapper: int | None = None  # run only this mapper, and make its records the result

    def run(self, output: str) -> dict[str, int]:
        """Runs the job into `output`, and returns its counters."""
        if self.engine.ranks:
            return call_on_ranks(self.engine, partial(self._run_here, output))
        starter = multiprocessing.get_context("spawn" if self.fresh else "fork")
        with ProcessPoolExecutor(1, starter) as pool:
            try:
                return pool.submit(self._run_here, output).result()
            except BrokenProcessPool:
                raise Error(f"the process that ran {self.job} died") from None

    def _run_here(self, output: str) -> dict[str, int]:
        gc.freeze()  # this process is new, and collecting need not visit what it has inherited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # hide what the job prints
        Sandbox.current = Sandbox(os.path.dirname(output), self.engine)
        job, inputs, options = find_job(self.job), self.inputs, self.options
        if isinstance(job, TableJob):
            spec = replace(job._spec, mappers=[*map(self._sampled, job._spec.mappers)])
            spec.partitions = spec.partitions or self.partitions
            if (number := self.only_mapper) is not None:
                inputs = inputs if len(spec.mappers) == 1 else [inputs[number]]
                spec = TableSpec([spec.mappers[number]], side=spec.side, setup=spec.setup)
                options = {o.name: options[o.name] for o in spec.options() if o.name in options}
            job = TableJob(spec)
        return run(job, *inputs, output=output, engine=self.engine, **options).counters

    def _sampled(self, mapper: Mapper) -> Mapper:
        how = self.records, self.small, self.backwards
        sampled = Reader(lambda given, c: [Sample(mapper.input.open(given, c), *how, c)])
        return replace(mapper, input=sampled)
