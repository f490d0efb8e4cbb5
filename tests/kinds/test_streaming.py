import gzip
import os
import random
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
from streaming_harness import COMPARATOR, LIB, TINY, failure, parts, stream, write

import mpimr as mr
from harness import cli, finish, refusal, start
from mpimr._kinds.streaming import script

WORDS = r"""awk '{ for (i = 1; i <= NF; i++) print $i "\t1" }'"""
SUM = r"""awk -F'\t' '$1 != k { if (NR > 1) print k "\t" n; k = $1; n = 0 } { n += $2 }
    END { if (NR) print k "\t" n }'"""


def prose():
    rng = random.Random(1)
    words = [f"w{int(rng.paretovariate(0.5)) % 500}" for _ in range(6000)]
    return "".join(" ".join(words[i : i + 6]) + "\n" for i in range(0, 6000, 6)), Counter(words)


def counted(found):
    for part in found:
        assert part.splitlines() == sorted(part.splitlines())
    return sorted(b"".join(found).decode().splitlines())


def is_alive(pid_file):
    """Gives a process that was killed a moment to go."""
    for _ in range(100):
        words = ["ps", "-o", "stat=", "-p", Path(pid_file).read_text().strip()]
        if subprocess.run(words, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z"):
            return False
        time.sleep(0.05)
    return True


@pytest.mark.parametrize("combiner", [None, SUM])
@pytest.mark.parametrize("engine", [{}, TINY])
def test_word_count(combiner, engine):
    text, counts = prose()
    found = stream(text, mapper=WORDS, combiner=combiner, reducer=SUM, reduce_tasks=3, **engine)
    assert len(found) == 3 and all(found)
    assert counted(found) == sorted(f"{word}\t{n}" for word, n in counts.items())


def test_hadoops_command_line_on_several_ranks():
    text, counts = prose()
    write("in/a", text), write("in/_skipped", "no\n"), write("more", "w1 stop\n")
    write("lib/list", "stop")
    write(
        "lib/map.py",
        f"""#!{sys.executable} -S
import os, sys
assert not [name for name in os.environ if name.startswith(("PMI", "OMPI_COMM"))]
assert os.path.isfile(os.environ["mapreduce_map_input_file"])
stop = open("stop.txt").read()
for line in sys.stdin:
    print("reporter:counter:Words,lines,1", file=sys.stderr)
    for word in line.split():
        if word != stop:
            print(word, int(os.environ["my_weight"]) * int(os.environ["TIMES"]), sep="\\t")
""",
    )
    words = "-D my.weight=2 -Dmapred.job.name=x -files lib/map.py,lib/list#stop.txt -input in "
    words += "-input more -output out -mapper map.py -cmdenv TIMES=3 -numReduceTasks 5"
    words += " --split-size 5K --memory-per-rank 64K"
    done = cli("run", "streaming", *words.split(), "-reducer", SUM, ranks=3)
    counts["w1"] += 1
    assert counted(parts()) == sorted(f"{word}\t{6 * n}" for word, n in counts.items())
    assert len(parts()) == 5
    assert "Words.lines: 1,001" in done.stderr


def test_every_reduce_task_is_one_process():
    reducer = "sh -c 'echo $mapreduce_task_partition of $mapreduce_job_reduces $(wc -l) >> ran'"
    stream("a\na\n", reducer=reducer, reduce_tasks=4)
    lines = sorted(Path("ran").read_text().splitlines())
    assert lines == ["0 of 4 2", "1 of 4 0", "2 of 4 0", "3 of 4 0"]


def test_a_reducer_with_no_input_writes_and_counts_nothing():
    reducer = "sh -c 'echo reporter:counter:a,b,1 >&2; wc -l'"
    result = mr.run("streaming", write("in", "a\n"), output="out", reducer=reducer, reduce_tasks=3)
    assert parts() == [b"", b"", b"1\n"] and result.counters["a.b"] == 1
    assert stream("", mapper="cat", reducer="wc -l") == [b""]
    assert "status 1, on part-00000" in failure(reducer="grep a", reduce_tasks=3)


def test_any_bytes_pass():
    rng = random.Random(2)
    lines = [rng.randbytes(rng.randrange(40)).translate(None, b"\r\n") for _ in range(500)]
    lines = [*lines, b"\xef\xbb\xbfmarked", b"", b"\t", b"a\t\tb\t", b"x" * 300_000]
    content = b"\n".join(lines)
    assert b"".join(stream(content, mapper="cat", reduce_tasks=0, **TINY)) == content + b"\n"
    (found,) = stream(content, mapper="cat", reducer="cat", **TINY)
    found = found.split(b"\n")[:-1]
    assert sorted(found) == sorted(line if b"\t" in line else line + b"\t" for line in lines)
    keys = [line.split(b"\t")[0] for line in found]
    assert keys == sorted(keys)


def test_a_mapper_sees_one_file_and_a_small_one_whole():
    write("in/a", "1\n" * 50_000), write("in/b", "2\n3")
    mapper = "sh -c 'printf \"%s %s\" ${map_input_file##*/} $(wc -l)'"
    mr.run("streaming", "in", output="out", mapper=mapper, reducer="NONE", quiet=True)
    assert parts() == [b"a 50000\n", b"b 2\n"]


def test_partition_and_sort_by_fields():
    rng = random.Random(3)
    numbers = ["-10", "-9.5", "-9.25", "0", "0.5", "2", "10", str(2**60), str(2**60 + 1)]
    rows = [
        (rng.choice(["a", "ab", "b", "c", "d", "e"]), rng.choice(["x", "xy", ""]), number)
        for number in numbers * 30
    ]
    settings = [
        COMPARATOR,
        "stream.map.output.field.separator=::",
        "stream.num.map.output.key.fields=3",
        "map.output.key.field.separator=::",
        "mapreduce.partition.keypartitioner.options=-k1,1",
        "mapreduce.partition.keycomparator.options=-k2,2r -k3,3n",
    ]
    found = stream(
        "".join("::".join(row) + "::v::w\n" for row in rows),
        combiner="cat",
        reducer="cat",
        reduce_tasks=3,
        partitioner=LIB + "KeyFieldBasedPartitioner",
        define=settings,
        **TINY,
    )
    rows.sort(key=lambda row: (["xy", "x", ""].index(row[1]), Decimal(row[2]), "::".join(row)))
    firsts = [{line.split(":")[0] for line in part.decode().splitlines()} for part in found]
    assert sum(map(len, firsts)) == 6
    for part, mine in zip(found, firsts, strict=True):
        assert part.decode() == "".join("::".join(r) + "\tv::w\n" for r in rows if r[0] in mine)


@pytest.mark.parametrize("options", ["-nr", "-k2,2nr -k1,1", "-k1.2,1.3", "-k2", "-r -k3,3 -k1,1n"])
def test_the_comparator_agrees_with_sort(options):
    rng = random.Random(4)
    keys = [f"{rng.randrange(100, 999)}\t{rng.randrange(-50, 50)}\tk{i}" for i in range(200)]
    content = "".join(f"{key}\n" for key in sorted(keys))
    settings = [COMPARATOR, f"mapred.text.key.comparator.options={options}"]
    settings += ["stream.num.map.output.key.fields=3"]
    expected = subprocess.check_output(
        ["sort", "-s", "-t\t", *options.split()],
        input=content.encode(),
        env=os.environ | {"LC_ALL": "C"},
    )
    assert stream(content, reducer="cut -f1-3", define=settings) == [expected]


def java_hash(data, seed):
    for byte in memoryview(data).cast("b"):
        seed = (31 * seed + byte) % 2**32
    return seed % 2**31


@pytest.mark.parametrize("ranges", [None, "-k3,3 -k1,1"])
def test_keys_go_to_the_parts_that_hadoop_gives_them(ranges):
    assert java_hash(b"hello", 0) == 99162322  # Java's "hello".hashCode()
    rng = random.Random(6)
    noise = [rng.randbytes(rng.randrange(30)).translate(None, b".\t\r\n") for _ in range(900)]
    keys = [b"", b"a", b"x" * 70_000, *(b".".join(noise[i : i + 3]) for i in range(0, 900, 3))]
    options, expected = {}, [b""] * 7
    if ranges:
        define = [
            "map.output.key.field.separator=.",
            f"mapred.text.key.partitioner.options={ranges}",
        ]
        options = {"partitioner": "KeyFieldBasedPartitioner", "define": define}
    for key in sorted(keys):
        fields = [*key.split(b"."), b"", b""]
        code = java_hash(fields[2] + fields[0], 0) if ranges else java_hash(key, 1)
        expected[code % 7] += key + b"\t\n"
    assert stream(b"\n".join(keys), reduce_tasks=7, **options, **TINY) == expected


def test_a_key_that_lacks_the_field_is_below_every_number():
    for flags, expected in [("n", b"b\t\nc,-5\t\na,5\t\n"), ("nr", b"a,5\t\nc,-5\t\nb\t\n")]:
        define = [COMPARATOR, f"mapred.text.key.comparator.options=-k2,2{flags}"]
        define += ["map.output.key.field.separator=,"]
        assert stream("a,5\nb\nc,-5\n", define=define) == [expected]


def test_the_output_separator():
    tab = "mapreduce.output.textoutputformat.separator=\t"
    assert stream("b\t1\na\n", mapper="cat", reducer="NONE", define=tab) == [b"b\t1\na\t\n"]
    setting = "mapreduce.output.textoutputformat.separator=,"
    for reducer in (None, "cat"):
        assert stream("b\t1\t2\na\n", reducer=reducer, define=setting) == [b"a,\nb,1\t2\n"]


def test_commands_that_cannot_run():
    assert "'nowhere' is not found" in failure(mapper="touch ran", reducer="nowhere")
    assert "not executable" in failure(mapper=write("./plain", "#!/bin/sh\n"))
    assert "#!/bin/sh" in failure(mapper=write("bare", "echo\n", 0o755))
    assert "CR" in failure(mapper=write("dos", "#!/bin/sh\r\ncat\r\n", 0o755))
    assert "no shell" in failure(mapper="cat | sort")
    assert "no such file" in failure(files="absent")


@pytest.mark.parametrize("role", ["mapper", "combiner", "reducer"])
def test_a_failure_shows_the_last_lines(role):
    command = "sh -c 'echo reporter:status:busy >&2; seq 300000 >&2; exit 3'"
    message = failure("a\n" * 300_000, **{role: command})
    assert f"the {role} " in message and "status 3" in message and "status: busy" in message
    assert message.endswith("299999\n  300000") and len(message) < 500


def test_statuses():
    assert "signal 9" in failure(mapper="sh -c 'kill -9 $$'")
    assert "status 1" in failure(mapper="grep z")
    assert stream("a\n", mapper="grep z", define="stream.non.zero.exit.is.failure=false") == [b""]
    assert stream("a\n" * 500_000, mapper="head -300000", reducer="head -1") == [b"a\t\n"]


def test_floods(monkeypatch):
    monkeypatch.setattr(script, "FLOOD", 4 << 20)
    assert "flooded standard error" in failure(mapper="sh -c 'yes help >&2'")
    content = b"0123456789012345678\n" * 300_000
    assert stream(content, mapper="tee /dev/stderr", reduce_tasks=0) == [content]
    assert "line over the limit" in failure(mapper="cat /dev/zero")


def test_a_process_left_behind(monkeypatch):
    monkeypatch.setattr(script, "LINGER", 0.2)
    assert stream("a\n", mapper="sh -c 'sleep 60 >&- & echo $! > pid; cat'") == [b"a\t\n"]
    assert not is_alive("pid")
    assert "holds its output open" in failure(mapper="sh -c 'sleep 60 & echo $! > pid'")
    assert not is_alive("pid")


def test_a_failure_on_one_rank_ends_the_scripts_of_all():
    write("in/a", "a\n"), write("in/b", "b\n")
    mapper = """sh -c 'if grep -q a; then sleep 60 & echo $! > pid; wait;
        else until [ -s pid ]; do sleep 0.05; done; echo broken >&2; exit 1; fi'"""
    message = refusal("run", "streaming", "in", "-o", "out", "--mapper", mapper, ranks=2)
    assert "on in/b" in message and "  broken" in message
    assert not is_alive("pid") and sorted(os.listdir()) == ["in", "pid"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_scripts_do_not_outlive_a_killed_job(number):
    mapper = "sh -c 'sleep 60 & echo $! > new; mv new pid; wait'"
    job = start("-m", "mpimr", "run", "streaming", write("in", "a\n"), "--mapper", mapper)
    while not os.path.exists("pid") and job.poll() is None:
        time.sleep(0.02)
    job.send_signal(number)
    finish(job, None)
    assert not is_alive("pid") and not os.path.exists("streaming")


def test_only_a_result_is_replaced():
    stream("a\n", reduce_tasks=3)
    assert stream("b\n") == [b"b\t\n"]
    failure(mapper="false")
    assert parts() == [b"b\t\n"]
    write("out/thesis.tex", "precious")
    assert "holds thesis.tex" in failure(kind=mr.UsageError, mapper="touch ran")
    assert Path("out/thesis.tex").read_text() == "precious"


def test_the_demo():
    cli("run", "streaming")
    (found,) = parts("mpimr-demo/streaming")
    counts = {word: int(n) for n, word in map(bytes.split, found.splitlines())}
    assert counts == Counter(Path("mpimr-demo/words.txt").read_bytes().split())


def test_a_compressed_file_is_one_task():
    content = gzip.compress(random.Random(5).randbytes(40_000).hex("\n").encode())
    assert stream(content, mapper="wc -l", reducer="NONE", split_size=100) == [b"40000\n"]


def test_a_resumed_job_maps_only_what_is_left():
    text, counts = prose()
    mapper = f"sh -c {shlex.quote(f'echo >> ran; [ $(wc -l < ran) != 3 ] && {WORDS}')}"
    options = {"mapper": mapper, "combiner": SUM, "reducer": SUM, "split_size": len(text) // 5 + 1}
    options |= {"checkpoint": "saved", "checkpoint_every": 0, "output": "out", "quiet": True}
    with pytest.raises(mr.Error, match="status 1"):
        mr.run("streaming", write("in", text), **options)
    mr.run("streaming", "in", **options)
    assert counted(parts()) == sorted(f"{word}\t{n}" for word, n in counts.items())
    assert Path("ran").read_text() == "\n" * 6
