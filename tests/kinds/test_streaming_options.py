"""Hadoop's command line and settings."""

import bz2
import gzip
import os
import random
import shlex
import shutil
import struct
import zlib

import pyarrow as pa
import pytest
from streaming_harness import COMPARATOR, failure, hadoop, parts, stream, write

import mpimr as mr
from harness import cli
from mpimr._cli.main import dispatch

SHOW = '#!/bin/sh\nprintf "<%s>" "$@"'


@pytest.mark.parametrize(
    "command, words",
    [
        (r"\d a\ b \\", r"<\d><a\><b><\\>"),
        (r""" "a\" 'b "c" \t' """, r'<a\><b "c" \t>'),
        ("-F'x y'z  '' a\tb #c", "<-F><x y><z><a\tb><#c>"),
    ],
)
def test_a_command_is_split_at_spaces_and_quotes(command, words):
    write("in", "a\n"), write("show", SHOW, 0o755)
    for role in ("mapper", "reducer"):
        line = f"-input in -{role} {shlex.quote(f'show {command}')}"
        assert hadoop(line + " -reducer NONE" * (role == "mapper")) == [f"{words}\n".encode()]


def test_verbose_takes_no_value():
    write("in", "a\n")
    assert hadoop("-verbose -input in -reducer NONE -mapper cat") == [b"a\n"]


def test_our_own_flag_splits_as_a_shell_does():
    write("in", "d\n1\n")
    assert hadoop(r"-input in -reducer NONE -mapper 'grep -P \d'") == [b"1\n"]
    assert hadoop(r"-input in -reducer NONE --mapper 'grep -P \d'") == [b"d\n"]


@pytest.mark.parametrize(
    "files",
    [
        "-file m.sh r.sh -input x",
        "-input x -cacheFile m.sh r.sh",
        "x -file m.sh r.sh",
        "-file m.sh r.sh x",
        "-file m.sh -files ./r.sh x",
    ],
)
def test_file_takes_several_files(files):
    write("x", "a\n"), write("m.sh", "#!/bin/sh\ntr a b"), write("r.sh", "#!/bin/sh\nuniq -c")
    assert hadoop(f"{files} -mapper m.sh -reducer r.sh") == [b"      1 b\t\n"]


@pytest.mark.parametrize("files", ["-files dir/m.sh", "-file ./dir/m.sh", "-files dir/m.sh#other"])
def test_a_shipped_program_runs_by_the_path_that_it_had(files):
    write("in", "a\n"), write("dir/m.sh", SHOW)
    assert hadoop(f"{files} -input in -mapper 'dir/m.sh x/y' -reducer NONE") == [b"<x/y>\n"]


def test_a_shipped_binary_is_made_executable():
    shutil.copyfile(shutil.which("tr"), write("bin/tr", ""))
    assert stream("a\n", files="bin/tr", mapper="bin/tr a b") == [b"b\t\n"]


def test_settings_for_a_cluster_get_one_note(capsys):
    names = [
        "mapreduce.job.queuename",
        "mapred.job.queue.name",
        "mapreduce.map.memory.mb",
        "mapreduce.reduce.java.opts",
        "mapred.child.java.opts",
        "mapreduce.job.jvm.numtasks",
        "mapreduce.reduce.speculative",
        "mapred.map.tasks.speculative.execution",
        "io.sort.mb",
        "mapreduce.map.output.compress",
        "yarn.app.mapreduce.am.resource.mb",
        "dfs.replication",
    ]
    write("in", "a\n")
    defines = " ".join(f"-D {name}=q" for name in names)
    assert hadoop(f"{defines} -input in -mapper 'printenv mapreduce_job_queuename'") == [b"q\t\n"]
    (note,) = [line for line in capsys.readouterr().err.splitlines() if "ignored" in line]
    assert note.strip() == f"ignored {', '.join(names)}, which cannot change the answer"


def test_the_least_size_of_a_split():
    define = ["mapred.map.tasks=10", "mapred.min.split.size=12"]
    assert stream("a\n" * 10, mapper="wc -l", reducer="NONE", define=define) == [b"6\n", b"4\n"]


@pytest.mark.parametrize("role, lines", [("mapper", 1), ("mapper", 200_000), ("reducer", 1)])
def test_an_idle_command_times_out(role, lines):
    message = failure("a\n" * lines, define="mapred.task.timeout=50", **{role: "sleep 60"})
    assert f"the {role} `sleep 60` read and wrote nothing for 0.05 s" in message


def test_a_command_that_reports_does_not_time_out():
    mapper = "sh -c 'for i in $(seq 24); do echo reporter:status:on >&2; sleep 0.05; done; cat'"
    assert stream("a\n", mapper=mapper, define="mapreduce.task.timeout=1000") == [b"a\t\n"]
    assert stream("a\n", mapper="sleep 0.05", define="mapreduce.task.timeout=0") == [b""]


def blocks(name):
    def unpack(data):
        text = b""
        while data.strip(b"\0"):
            size, packed = struct.unpack_from(">II", data)
            text += pa.decompress(data[8 : 8 + packed], size, name, asbytes=True)
            data = data[8 + packed :]
        return text

    return unpack


@pytest.mark.parametrize(
    "codec, suffix, unpack",
    [
        (None, ".deflate", zlib.decompress),
        ("Gzip", ".gz", gzip.decompress),
        ("BZip2", ".bz2", bz2.decompress),
        ("ZStandard", ".zst", lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read()),
        ("Snappy", ".snappy", blocks("snappy")),
        ("Lz4", ".lz4", blocks("lz4_raw")),
    ],
)
def test_compressed_parts(codec, suffix, unpack):
    text = b"a\t" + random.Random(1).randbytes(140_000).hex().encode() + b"\n"
    name = "mapreduce.output.fileoutputformat.compress"
    line = f"-input {write('in', text)} -numReduceTasks 2 -reducer cat"
    line += f" -D {name}.codec=org.apache.hadoop.io.compress.{codec}Codec" * bool(codec)
    found = hadoop(f"-D {name}=true {line}", suffix)
    assert all(found) and [*map(unpack, found)] == [text, b""]
    if suffix not in (".snappy", ".lz4"):
        mr.run("streaming", "out", output="next", quiet=True)
        assert parts("next") == [text]
    assert hadoop(f"-D {name}=false {line}") == [text, b""]


def test_a_cut_off_deflate_part_is_an_error():
    write("part.deflate", zlib.compress(b"a\n" * 1000)[:-3])
    with pytest.raises(mr.Error, match="cut off"):
        mr.run("streaming", "part.deflate", output="out")


def test_compressed_parts_from_several_ranks_with_a_checkpoint():
    write("in/a", "a\r\nb\r\n"), write("in/b", "a\n"), write("in/empty", "")
    words = "-D mapred.output.compress=true -D mapred.output.compression.codec=GzipCodec "
    words += "-input in/{a,[^a]*} -output out -numReduceTasks 3 --checkpoint saved"
    cli("run", "streaming", *words.split(), "-reducer", "wc -l", ranks=2)
    assert [*map(gzip.decompress, parts(suffix=".gz"))] == [b"1\n", b"", b"2\n"]


@pytest.mark.parametrize(
    "words, message",
    [
        ("-D mapreduce.map.env=A=1", "env has no effect"),
        ("-D mapreduce.map.failures.maxpercent=5", "maxpercent has no effect"),
        ("-D textinputformat.record.delimeter=x", "delimeter has no effect"),
        ("-D tmpfiles=a", "tmpfiles has no effect"),
        ("-D textinputformat.record.delimiter=", "the text that ends a record"),
        ("-D mapreduce.task.timeout=soon", "whole number"),
        ("-D mapred.output.compress=true -D mapred.output.compression.codec=Lzo", "GzipCodec"),
        ("-input 'p{0'", "not closed"),
        ("-input " + "{a,b}" * 14, "alternatives"),
        ("-D mapred.text.key.partitioner.options=-k1,1", "without -partitioner"),
        ("-D mapreduce.partition.keycomparator.options=-n", "without -D"),
        (f"-D {COMPARATOR} -D mapreduce.partition.keycomparator.options=-f", "such as -k1,1"),
        ("-D stream.num.map.output.key.fields=0", "from 1 up"),
        ("-D mapreduce.job.reduces=2 -numReduceTasks 3", "both 2 and 3"),
        ("-D nothing", "NAME=VALUE"),
        ("-numReduceTasks 0 -reducer cat", "would not be used"),
        ("-numReduceTasks -1", "whole number"),
        ("-partitioner my.Own", "my.Own is not supported"),
        ("-inputformat SequenceFileAsTextInputFormat", "not supported"),
        ("-archives a.zip", "-archives has no effect"),
        ("-combiner aggregate", "Java"),
        ("-input nfs://data/x", "no kind of URL"),
        ('-mapper "cat \'"', "cannot be read"),
        ("-mapper", "needs a value"),
    ],
)
def test_what_would_be_ignored_is_refused(words, message, capsys):
    assert dispatch(["run", "streaming", write("in", "a\n"), "-o", "out", *shlex.split(words)]) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == ["in"]
