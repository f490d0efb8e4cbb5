"""The job whose mapper and reducer are commands."""

import inspect
from functools import partial
from typing import Any

from mpimr._io.form import Content
from mpimr._kinds.job import Job, Planner
from mpimr._kinds.streaming.options import StreamingOptions, translate
from mpimr._kinds.streaming.plan import plan_streaming
from mpimr._kinds.streaming.settings import settle


class StreamingJob(Job):
    """Run Hadoop Streaming scripts, unchanged.

    The output is a folder of parts. Hadoop's own spellings work too: -input, -output, -mapper,
    -reducer, -combiner, -files, -cmdenv, -numReduceTasks, -partitioner and -D.
    """

    suffix = ""

    def __init__(self) -> None:
        """Makes the job. Its options are those of `mpimr run streaming --help`.

        >>> parts = mr.run(mr.StreamingJob(), "book.txt", mapper="cat", reducer="uniq -c")
        """
        super().__init__(StreamingOptions)
        self.name, self.__doc__ = "streaming", inspect.getdoc(StreamingJob)

    def _writes(self, options: dict[str, Any]) -> Content:
        return "folder"

    def _planner(self, options: dict[str, Any]) -> Planner:
        return partial(plan_streaming, settle(StreamingOptions(**options)))

    def _translate(self, arguments: list[str]) -> list[str]:
        return translate(arguments)
