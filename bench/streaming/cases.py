"""Streaming command lines, and their inputs. Equal keys have equal values, or are aggregated."""

import bz2
import gzip
import random
import zlib

BOM = b"\xef\xbb\xbf"
LIB = "org.apache.hadoop.mapred.lib."
CODEC = "org.apache.hadoop.io.compress."
TINY = "-D mapreduce.job.maps=37"
TABS = "-D 'mapreduce.output.textoutputformat.separator=\t'"
DOTS = "-D mapreduce.map.output.key.field.separator=. -input dotted"
PARTITION = f"{DOTS} -numReduceTasks 5 -partitioner {LIB}KeyFieldBasedPartitioner"
ORDER = (
    f"-D mapreduce.job.output.key.comparator.class={LIB}KeyFieldBasedComparator "
    "-D mapreduce.partition.keycomparator.options"
)
COMMAS = "-D mapreduce.map.output.key.field.separator=, -input"
COMPRESS = "-D mapreduce.output.fileoutputformat.compress"
DELIMITER = "-D textinputformat.record.delimiter"

CASES = {
    "one part": "-input pairs",
    "seven parts": "-input pairs -numReduceTasks 7",
    "any bytes as keys": "-input bytes -numReduceTasks 4",
    "empty parts": "-input p0 -numReduceTasks 3",
    "an empty file": "-input empty -numReduceTasks 2",
    "map-only": "-input pairs -numReduceTasks 0",
    "map-only, a part for each file": "-input p0 p1 empty -reducer NONE",
    "map-only, lines with no tab": f"{TABS} -input marked -reducer NONE",
    "the output separator": "-D mapreduce.output.textoutputformat.separator=:: -input pairs",
    "a byte-order mark, and CRLF": "-input marked",
    "CR, LF and CRLF": "-input ends -numReduceTasks 2",
    "CR, LF and CRLF across splits": f"{TINY} -input ends -numReduceTasks 2",
    "gzip input": "-input ends.gz -numReduceTasks 2",
    "bzip2 input": "-input ends.bz2 -numReduceTasks 2",
    "deflate input": "-input ends.deflate -numReduceTasks 2",
    "a delimiter": f"{DELIMITER}=# -input hashes",
    "a delimiter across splits": f"{TINY} {DELIMITER}=# -input hashes -numReduceTasks 2",
    "a long delimiter across splits": f"{TINY} {DELIMITER}='</r>' -input tags -numReduceTasks 2",
    "a delimiter in gzip": f"{DELIMITER}='</r>' -input tags.gz",
    "paragraphs": f"{DELIMITER}='\n\n' -input paragraphs -reducer NONE",
    "a delimiter that overlaps itself": f"{DELIMITER}=## -input hashes",
    "a folder": "-input d1",
    **{
        f"-input {pattern}": f"-input '{pattern}'"
        for pattern in (
            *("p[^0]", "p[!01]", "p[0-1]", "p?", "p{0,1}", "p{0,9}", "p{0,{1,2}}", "p{?,1}"),
            *("p0,p{1,2}", "p0,p0", "{d1/a,d2/*}", "d{1,2}", "d1/{a,_b}", "d1/*", "d**/a"),
            *(r"q\*", r"q\{*"),
        )
    },
    **{
        f"partition by {ranges}": f"-D 'mapreduce.partition.keypartitioner.options={ranges}' "
        + PARTITION
        for ranges in ("-k1,1", "-k1,2", "-k2", "-k3,3 -k1,1", "-k1.2,2.1", "-k4,5")
    },
    "partition by two fields": f"-D num.key.fields.for.partition=2 {PARTITION}",
    "partition by no fields": f"-partitioner {LIB}KeyFieldBasedPartitioner -numReduceTasks 5 "
    "-input dotted",
    # The last range breaks ties, which Hadoop leaves in no set order.
    **{
        f"sort by {ranges}": f"{ORDER}='{ranges} -k1r' {COMMAS} numbers"
        for ranges in ("-k2,2n", "-k2,2nr", "-k1,1r -k2,2n", "-k1.2,1.3", "-r -k3,3", "-n -k2,2")
    },
    "sort by -nr": f"{ORDER}=-nr -input integers",
    "sort by a field that one key lacks": f"{ORDER}=-k2,2n {COMMAS} lacking",
    "sort and partition": f"{ORDER}='-k3,3nr -k1' -D num.key.fields.for.partition=1 {PARTITION}",
    "aggregate": "-input aggregates -reducer aggregate",
    "aggregate, in parts": f"{TINY} -input aggregates -reducer aggregate -numReduceTasks 3",
    "aggregate's spelling of doubles": "-input doubles -reducer aggregate",
    "settings for a cluster": "-D mapreduce.job.queuename=q -D mapreduce.map.memory.mb=4096 "
    "-D mapreduce.reduce.java.opts=-Xmx3g -D mapreduce.map.speculative=false "
    "-D mapreduce.map.output.compress=true -D mapreduce.task.timeout=60000 -input pairs",
    "compressed parts": f"{COMPRESS}=true -input pairs -numReduceTasks 2",
    "compressed, by the older names": "-D mapred.output.compress=true "
    f"-D mapred.output.compression.codec={CODEC}GzipCodec -input pairs -reducer NONE",
    "a codec, but no compression": f"{COMPRESS}.codec={CODEC}GzipCodec -input pairs",
    **{
        f"{codec}, {name}": f"{COMPRESS}=true {COMPRESS}.codec={CODEC}{codec}Codec {rest}"
        for codec in ("Gzip", "BZip2", "Snappy", "Lz4")  # ZStandard needs a native library
        for name, rest in (("long", "-input long"), ("empty", "-input p0 -numReduceTasks 2"))
    },
}


def inputs() -> dict[str, bytes]:
    rng = random.Random(1)
    pick, number = rng.choice, rng.randrange

    def lines(items) -> bytes:
        return "".join(f"{item}\n" for item in items).encode()

    words = [f"{pick(['w', 'é', '日本', 'Word'])}{number(900)}" for _ in range(2000)]
    pairs = [f"{word}\t{len(word)}\tx".encode() for word in words]
    noise = (rng.randbytes(number(40)).translate(None, b"\t\r\n") for _ in range(999))
    ends = BOM + b"".join(pair + pick([b"\r", b"\n", b"\r\n", b"\n\r"]) for pair in pairs) + BOM
    tags = BOM + b"".join(pair + pick([b"</r>", b"</r></r>", b"z</r<</r>"]) for pair in pairs)
    tags = b"</r>".join({record.split(b"\t")[0]: record for record in tags.split(b"</r>")}.values())
    decimals = ["-10", "-9.5", "-9.25", "-0.5", "0", "0.25", "007", "2", "2.50", "10", str(2**70)]
    doubles = ["1e7", "9999999", "0.001", "0.0009765625", "-12345678.5", "1e100", "0.1", "-0.0"]
    aggregated = {
        "LongValueSum": lambda: number(-(2**50), 2**50),
        "LongValueMax": lambda: number(-99, -9),
        "LongValueMin": lambda: f"+{number(999)}",
        "DoubleValueSum": lambda: number(-999, 999) / 8,  # which add exactly, in any order
        "StringValueMax": lambda: pick(["\uff21", "\U0001f600", "a\tb"]) + pick(words),
        "StringValueMin": lambda: pick(words),
        "UniqValueCount": lambda: pick(words[:50]),
        "ValueHistogram": lambda: pick(words[:20]) + pick(["", "\t3"]),
    }
    return {
        "pairs": b"\n".join(pairs) + b"\n",
        "long": lines(f"{n}\t{rng.random()}" for n in range(40_000)),
        "bytes": b"".join(key + b"\tv\n" for key in noise),
        "empty": b"",
        "marked": BOM + b"a 1\r\na 1\r\n",
        "ends": ends,
        "ends.gz": gzip.compress(ends),
        "ends.bz2": bz2.compress(ends),
        "ends.deflate": zlib.compress(ends),
        "hashes": b"".join(b"k%d\tv" % n + b"#" * number(1, 6) for n in range(999)) + b"last\tv",
        "tags": tags,
        "tags.gz": gzip.compress(tags),
        "paragraphs": b"a\t1\nb\t2\n\nc\t3\n\n\nd\t4\n\n",
        **{
            name: f"{name}\t1\n".encode()
            for name in ("p0", "p1", "p2", "d1/a", "d1/_b", "d1/.c", "d2/a", "d2/e", "q*", "q{x")
        },
        "dotted": lines(f"{pick(words[:30]).encode().hex()}.{n % 9}.{n}\tv" for n in range(500)),
        "numbers": lines(f"{pick(words[:9])},{pick(decimals)},{n}\tv" for n in range(500)),
        "integers": lines(f"{n}\tv" for n in rng.sample(range(-999, 999), 300)),
        "lacking": lines(["a,5\tv", "b\tv", "c,-5\tv"]),
        "aggregates": lines(
            f"{name}:{pick(['a', 'b:c', 'é', ''])}\t{value()}"
            for name, value in [*aggregated.items()] * 300
        ),
        "doubles": lines(
            f"DoubleValueSum:{n}\t{text}" for n, text in enumerate([*doubles, "NaN", "-Infinity"])
        ),
    }
