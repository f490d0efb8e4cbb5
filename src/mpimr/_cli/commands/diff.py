"""Say whether two results agree, whatever their format and order.

A and B are results, text files, or folders of Hadoop's or Spark's parts. Numbers are compared by
value, so 123 agrees with 123.0. The exit status is 0 if they agree, and 1 if not.
"""

from mpimr._base.options import options_of
from mpimr._base.settings import Engine, engine_options
from mpimr._base.urls import censored
from mpimr._cli.parser import Parser, given
from mpimr._launch.join import join
from mpimr._tools.diff.compare import compare
from mpimr._tools.diff.verdict import Tolerance

COLLECTIVE = True
_ENGINE = ("memory_per_rank", "scratch", "split_size", "input_format")


def main(arguments: list[str]) -> int:
    parser = Parser("diff", __doc__)
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    parser.add_options("comparison", options_of(Tolerance))
    parser.add_options("engine", engine_options(*_ENGINE))
    world = join()
    with world.together():
        parsed = parser.parse(arguments)
        tolerance = Tolerance(**given(parsed, "comparison"))
        verdict = compare(parsed.a, parsed.b, tolerance, Engine(**given(parsed, "engine")), world)
    if world.rank == 0:
        a, b = censored([parsed.a, parsed.b])
        print(f"A: {a}, {verdict.contents[0]}\nB: {b}, {verdict.contents[1]}")
        agreement = "They agree" + " within the tolerance" * bool(tolerance) + "."
        print("\n".join(verdict.differences) or agreement)
    return int(not verdict.agree)
