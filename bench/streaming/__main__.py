"""Runs Streaming command lines through mpimr, and compares the parts with Hadoop's.

Hadoop's classes come from pyspark, which lacks hadoop-streaming.jar. So no command line here has a
script, and each becomes a job of Hadoop's own reader, partitioner, comparator, aggregators and
writer. Streaming's pipes, and its reading of the command line, are not compared.
"""

import argparse
import contextlib
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.hadoop import JARS, pyspark_jars
from bench.streaming.cases import CASES, LIB, inputs
from bench.workspace import BENCH
from mpimr._cli.main import dispatch

RUNNER = BENCH / "streaming" / "StockJobs.java"
CODEC_JARS = ("snappy-java-*", "lz4-java-*")
TEXT = "org.apache.hadoop.io.Text"
EVERY_JOB = [
    "mapred.input.format.class=org.apache.hadoop.mapred.KeyValueTextInputFormat",
    f"mapreduce.job.output.key.class={TEXT}",
    f"mapreduce.job.output.value.class={TEXT}",
    "mapreduce.client.progressmonitor.pollinterval=20",
    "mapreduce.client.completion.pollinterval=20",
    "mapreduce.task.io.sort.mb=4",
    "mapreduce.jobtracker.staging.root.dir=${user.dir}/staging",
    "hadoop.tmp.dir=${user.dir}/scratch",
]
# KeyValueTextInputFormat takes no delimiter, so here a mapper of Hadoop's finds the key.
DELIMITED = [
    "mapred.input.format.class=org.apache.hadoop.mapred.TextInputFormat",
    f"mapred.mapper.class={LIB}FieldSelectionMapReduce",
    "mapreduce.fieldsel.map.output.key.value.fields.spec=0:1-",
]
REDUCERS = {
    "NONE": ["mapreduce.job.reduces=0"],
    "aggregate": [
        f"mapred.combiner.class={LIB}aggregate.ValueAggregatorCombiner",
        f"mapred.reducer.class={LIB}aggregate.ValueAggregatorReducer",
    ],
}


def stock_job(words: list[str], output: str) -> list[str]:
    """The arguments of StockJobs for a Streaming command line."""
    parser = argparse.ArgumentParser()
    parser.add_argument("-D", action="append", default=[])
    parser.add_argument("-input", nargs="+")
    for flag in ("-reducer", "-numReduceTasks", "-partitioner"):
        parser.add_argument(flag)
    job = parser.parse_args(words)
    settings = [*EVERY_JOB, *job.D, *REDUCERS.get(job.reducer, [])]
    if any(setting.startswith("textinputformat.") for setting in job.D):
        settings += DELIMITED
    if job.numReduceTasks:
        settings.append(f"mapreduce.job.reduces={job.numReduceTasks}")
    if job.partitioner:
        settings.append(f"mapred.partitioner.class={job.partitioner}")
    return [*(word for setting in settings for word in ("-D", setting)), output, *job.input]


def difference(ours: Path, theirs: Path, is_map_only: bool) -> str | None:
    """Hadoop numbers its map tasks by size, so a map-only job's parts may be in any order."""
    mine, hadoops = (
        {path.name: path.read_bytes() for path in sorted(folder.glob("[!.]*"))}
        for folder in (ours, theirs)
    )
    if mine.keys() != hadoops.keys():
        return f"mpimr wrote {[*mine]}, and Hadoop {[*hadoops]}"
    order = sorted if is_map_only else list
    for name, a, b in zip(mine, order(mine.values()), order(hadoops.values()), strict=True):
        if a != b:
            pairs = zip([*a.splitlines(True), b""], [*b.splitlines(True), b""], strict=False)
            line, expected = next(pair for pair in pairs if pair[0] != pair[1])
            return f"{name} has {line[:80]}, where Hadoop's has {expected[:80]}"
    return None


def compare() -> int:
    """Works in the current folder, and returns how many command lines disagree."""
    for name, content in inputs().items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)
    Path("parts").mkdir()
    commands = [shlex.split(line) for line in CASES.values()]
    for n, words in enumerate(commands):
        dispatch(["run", "--quiet", "streaming", *words, "-output", f"parts/mpimr-{n}"])
        Path(f"job-{n}").write_text("\0".join(stock_job(words, f"parts/hadoop-{n}")), "utf-8")

    java = ["java", "-cp", pyspark_jars(*JARS, *CODEC_JARS), RUNNER]
    jobs = [f"job-{n}" for n in range(len(commands))]
    hadoop = subprocess.run([*java, *jobs], capture_output=True, text=True)
    if hadoop.returncode:
        sys.exit(f"Hadoop failed\n{hadoop.stderr[-4000:]}")

    faults = 0
    for n, (name, line) in enumerate(CASES.items()):
        is_map_only = "-reducer NONE" in line or "-numReduceTasks 0" in line
        fault = difference(Path(f"parts/mpimr-{n}"), Path(f"parts/hadoop-{n}"), is_map_only)
        print(f"{name:40} {fault or 'agrees'}")
        faults += bool(fault)
    print(f"{len(CASES) - faults} of {len(CASES)} agree with Hadoop {hadoop.stdout.split()[0]}")
    return faults


if __name__ == "__main__":
    argparse.ArgumentParser("python -m bench.streaming", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(1 if compare() else 0)
