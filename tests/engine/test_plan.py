"""What the runner holds for any kind of job."""

from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from mpimr._arrays.form import ArrayForm
from mpimr._engine.dataset import Dataset
from mpimr._engine.plan import Plan
from mpimr._engine.stage import Stage
from mpimr._inputs.readers import lines
from mpimr._kinds.job import Job
from mpimr._kinds.windows.destination import Destination


class Copy(Stage):
    resumes = ("map",)

    def map(self, splits, store):
        for _, batch in self.batches(splits):
            self.output.add(2 * batch.columns)


class Count(Stage):
    resumes, partitions = ("map", "reduce"), 4

    def map(self, splits, store):
        for _, batch in self.batches(splits):
            store.add(*batch.columns, np.arange(len(batch), dtype=np.int32) % 4)

    def reduce(self, partition, groups):
        self.context.counters[self.name] += sum(int(each.bounds[-1]) for each in groups)

    def finish(self):
        if self.output:
            self.output.open(ArrayForm((1, 1), np.dtype("i8")))
            self.output.sink.write(0, 0, np.array([[[self.context.counters[self.name]]]]))
            self.output.complete()


def counting(readers):
    def plan(inputs, output, context):
        dataset, sources = Dataset("the lines"), lines(bytes).open(inputs[0], context)
        stages = [Copy("copy", sources, dataset, context)]
        stages += [Count("look", [dataset], None, context)] * (readers - 1)
        return Plan([*stages, Count("count", [dataset], Destination(output, context), context)])

    class Counting(Job):
        def _writes(self, options):
            return "matrix"

        def _planner(self, options):
            return plan

    Path("in.txt").write_text("".join(f"{n}\n" for n in range(100)))
    return Counting(lambda: None)


def test_a_resumed_stage_reads_a_dataset_once():
    job = counting(readers=1)
    for _ in range(30):
        try:
            found = compute(job, "in.txt", checkpoint="saved", time_limit=0, split_size=100)
            break
        except mr.Error as error:
            assert error.status == 75
    assert found.tolist() == [[100]]


def test_two_stages_cannot_read_one_dataset():
    with pytest.raises(Exception, match="two stages read the lines"):
        compute(counting(readers=2), "in.txt")
