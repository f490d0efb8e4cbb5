"""Real Hadoop, with each job in the first study's form and tuned."""

from bench.case import Case
from bench.cases.tables import SMALL_CORPUS
from bench.cases.windows import KERNEL, MEDIUM, STRIDE, WINDOW, conv2d, maxpool
from bench.contestants import Mpimr
from bench.hadoop import Hadoop
from bench.inputs import Input, Matrix, Tagged
from bench.targets import faster

STUDY, TUNED = "Hadoop, study's form", "Hadoop, tuned"

# The study's form shuffles twice the cube of the side in records, so the side stays small.
FACTORS = Tagged(Matrix(300, 300, seed=1), Matrix(300, 300, seed=2))


def both_forms(job: str, *inputs: Input) -> list[Hadoop]:
    return [
        Hadoop(TUNED, (f"{job}Tuned", *inputs), window=WINDOW, stride=STRIDE, split_size=128 << 20),
        Hadoop(STUDY, (f"{job}Study", *inputs), window=WINDOW, stride=STRIDE),
    ]


CASES = [
    Case(
        "hadoop-maxpool",
        "maxpool, 5000x5000 integers, sorted",
        [Mpimr("mpimr", maxpool(MEDIUM)), *both_forms("MaxPool", MEDIUM)],
        [faster(50, TUNED), faster(100, STUDY)],
    ),
    Case(
        "hadoop-conv2d",
        "conv2d, 5000x5000 integers, sorted",
        [Mpimr("mpimr", conv2d(MEDIUM)), *both_forms("Filter", MEDIUM, KERNEL)],
    ),
    Case(
        "hadoop-wordcount",
        "wordcount, 100 MB",
        [Mpimr("mpimr", ("wordcount", SMALL_CORPUS)), *both_forms("WordCount", SMALL_CORPUS)],
    ),
    Case(
        "hadoop-matmul",
        "matmul, 300x300 integers from tagged cells",
        [Mpimr("mpimr", ("matmul", FACTORS)), *both_forms("Product", FACTORS)],
    ),
]
