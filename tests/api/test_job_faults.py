"""What users are told when their job is declared wrongly, or raises."""

import numpy as np
import pytest
from small_jobs import digits, run, total

import mpimr as mr
from harness import compute, write_cells
from records import rows

pytestmark = pytest.mark.usefixtures("numbers")


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"reduce": sum}, "mr.sum"),
        ({"reduce": np.median}, r"generator of \(key, values\)"),
        ({"reduce": total, "combine": max}, "mr.max"),
        ({"reduce": mr.sum, "partitions": "3"}, "`partitions`"),
        ({"reduce": mr.sum, "sort_values": True}, "written in Python"),
        ({"partition": hash}, "goes with a reducer"),
        ({"input": mr.lines}, r"mr.lines\(\)"),
        ({"columns": ["a", "a"]}, "distinct"),
        ({"columns": ["a", "b", "c"]}, "`columns` names 3"),
        ({"side": {"table": 3}}, "function"),
        ({"top": 0}, "`top`"),
    ],
)
def test_a_wrong_declaration(declaration, message):
    with pytest.raises(mr.Error, match=message):
        run(digits, **declaration)


def test_a_forgotten_decorator():
    with pytest.raises(mr.UsageError, match=r"@mr.job\("):
        mr.run(digits, "in.txt")
    with pytest.raises(mr.UsageError, match=r"@mr.job\("):
        mr.job(digits)


def test_an_engine_of_another_type():
    with pytest.raises(mr.UsageError, match=r"as in mr\.Engine"):
        mr.run("wordcount", "in.txt", engine=2)


def picky(line):
    mr.increment("seen")
    yield 0, 1
    if line in ("617", "900"):
        raise KeyError(line)


def picky_batch(lines):
    for line in lines:
        yield from picky(line)


@pytest.mark.parametrize("mapper", [picky, picky_batch])
class TestAMapperThatRaises:
    def run(self, mapper, **engine):
        job = mr.job(reduce=mr.sum, batch=mapper is picky_batch)(mapper)
        return mr.run(job, "in.txt", quiet=True, split_size=700, **engine)

    def test_shows_the_line_and_only_its_own_frames(self, mapper):
        with pytest.raises(mr.Error, match=r"(?s)in.txt:617\b.*raise KeyError") as caught:
            self.run(mapper)
        frames = [line for line in str(caught.value).splitlines() if line.startswith("  File")]
        assert all(__file__ in frame for frame in frames)

    def test_may_be_skipped_without_a_trace(self, mapper):
        result = self.run(mapper, max_bad_records=2)
        assert rows(result.read()) == [(0, 998)]
        assert (result.counters["seen"], result.counters["bad_records"]) == (998, 2)

    def test_but_not_too_often(self, mapper):
        with pytest.raises(mr.Error, match=r"--max-bad-records 1.*in.txt:617\b"):
            self.run(mapper, max_bad_records=1)


def test_a_reducer_that_raises_shows_the_key_and_is_never_skipped():
    with pytest.raises(mr.Error, match=r"(?s)the key 7\b.*ZeroDivisionError"):
        run(digits, reduce=lambda key, _: [(key, 1 // (key - 7))], engine={"max_bad_records": 9})


def test_a_mapper_may_refuse_a_record_in_its_own_words():
    def mapper(line):
        if line == "12":
            raise mr.Error("no dozens")
        yield line, 1

    with pytest.raises(mr.Error, match=r"in.txt:12\b.*no dozens$"):
        run(mapper)


def test_exit_in_a_mapper_is_a_failure():
    with pytest.raises(mr.Error, match="SystemExit"):
        run(lambda line: exit(0))


def test_a_batch_that_is_changed_in_place_is_tried_afresh():
    @mr.job(input=mr.cells(), batch=True, reduce=mr.sum)
    def doubled(row, col, value):
        value *= 2
        assert (value > 0).all()
        yield row, value

    write_cells("in.csv", np.array([[1, -1, 3, 4]]))
    assert compute(doubled, "in.csv", max_bad_records=1)["value"].tolist() == [16]
