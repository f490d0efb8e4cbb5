"""Building and running the Java jobs, in Hadoop's local runner or on a cluster."""

import functools
import importlib.util
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from bench.contestants import Contestant, Turn
from bench.inputs import Matrix, Tagged
from bench.workspace import BENCH, CORES, Workspace, call

REMOTE_OUTPUT = "mpimr-bench-output"
CLUSTER_REDUCERS = 9  # as in the first study; Hadoop's default is one
JARS = ("hadoop-client-*", "slf4j-api-*", "jcl-over-slf4j-*", "log4j-*")


@dataclass(frozen=True)
class Hadoop(Contestant):
    """The arguments are a class in java/, its input and, for a filter, the kernel."""

    output: str = "out"
    peer: str = "hadoop"
    window: int | None = None
    stride: int | None = None
    split_size: int = 32 << 20  # the most for a local map task; this is Hadoop's default

    def missing(self, workspace: Workspace) -> str | None:
        if not workspace.hadoop_cluster:
            return super().missing(workspace)
        absent = [program for program in ("hadoop", "javac") if not shutil.which(program)]
        return f"{absent[0]} is not installed" if absent else None

    def prepare(self, turn: Turn) -> list[str]:
        workspace = turn.workspace
        job, source, *kernel = map(turn.spell, self.arguments)
        settings = self._problem(workspace.scale)
        if remote := workspace.hadoop_cluster:
            launch = ["hadoop", "jar", str(_build(workspace))]
            settings["mapreduce.job.reduces"] = CLUSTER_REDUCERS
            source, output = _upload(source, remote), f"{remote}/{REMOTE_OUTPUT}"
            call("hadoop", "fs", "-rm", "-r", "-f", output)
        else:
            classpath = f"{_build(workspace)}{os.pathsep}{_classpath(workspace)}"
            launch = ["java", "-XX:+UseParallelGC", "-cp", classpath]
            settings |= self._local_runner(source, turn.folder)
            output = self.output
        options = [f"-D{name}={value}" for name, value in settings.items()]
        side_file = ["-files", *kernel] if kernel else []
        return [*launch, "Driver", job, *options, *side_file, source, output]

    def collect(self, turn: Turn) -> Path:
        output = turn.folder / self.output
        if remote := turn.workspace.hadoop_cluster:
            call("hadoop", "fs", "-get", f"{remote}/{REMOTE_OUTPUT}", output)
        return output

    def _problem(self, scale: float) -> dict[str, object]:
        """The sizes that a Hadoop job must be told, where mpimr infers them."""
        match self.inputs[0]:
            case Matrix() as matrix:
                rows, cols = matrix.shape(scale)
                sizes = {"rows": rows, "cols": cols, "window": self.window, "stride": self.stride}
            case Tagged(left=left):
                sizes = {"side": left.shape(scale)[0]}
            case _:
                sizes = {}
        return {f"bench.{name}": size for name, size in sizes.items()}

    def _local_runner(self, source: str, folder: Path) -> dict[str, object]:
        # Whole rounds of equal splits, so that no core idles while another maps the last one.
        size = os.path.getsize(source)
        splits = CORES * (size // (CORES * self.split_size) + 1)
        return {
            "mapreduce.framework.name": "local",
            "mapreduce.local.map.tasks.maximum": CORES,
            "mapreduce.local.reduce.tasks.maximum": CORES,
            "mapreduce.job.reduces": CORES,
            "mapreduce.input.fileinputformat.split.minsize": size // splits + 1,
            "mapreduce.input.fileinputformat.split.maxsize": size // splits + 1,
            # By default the client asks only every five seconds whether the job has finished.
            "mapreduce.client.completion.pollinterval": 50,
            "mapreduce.client.progressmonitor.pollinterval": 50,
            "mapreduce.jobtracker.staging.root.dir": folder / "staging",
            "hadoop.tmp.dir": folder / "scratch",
        }


def _classpath(workspace: Workspace) -> str:
    if workspace.hadoop_cluster:
        return call("hadoop", "classpath", "--glob").strip()
    return pyspark_jars(*JARS)


def pyspark_jars(*patterns: str) -> str:
    jars = Path(importlib.util.find_spec("pyspark").origin).with_name("jars")
    return os.pathsep.join(str(jar) for pattern in patterns for jar in sorted(jars.glob(pattern)))


@functools.cache
def _build(workspace: Workspace) -> Path:
    classes, jar = workspace.data / "hadoop-classes", workspace.data / "hadoop-jobs.jar"
    sources = sorted((BENCH / "java").glob("*.java"))
    options = ["--release", "8", "-proc:none", "-cp", _classpath(workspace)]
    call("javac", *options, "-d", classes, *sources)
    call("jar", "--create", "--file", jar, "-C", classes, ".")
    return jar


@functools.cache
def _upload(source: str, remote: str) -> str:
    call("hadoop", "fs", "-mkdir", "-p", remote)
    call("hadoop", "fs", "-put", "-f", source, remote)
    return f"{remote}/{Path(source).name}"
