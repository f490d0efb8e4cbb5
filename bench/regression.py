"""Time each run of mpimr in the cases against another installation of it, and compare the answers.

The two take turns. The figure is the median of this one's time over the other's, pair by pair.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from bench import inputs
from bench.answers import disagreement
from bench.case import Case
from bench.cases import GROUPS
from bench.contestants import Contestant, Mpimr, Turn
from bench.measure import Sample, evict, measure, warm
from bench.options import open_workspace, shared_parser
from bench.workspace import BENCH, BenchError, Workspace


def time_pairs(
    contestant: Contestant,
    other: str,
    repeats: int,
    case: Case,
    workspace: Workspace,
    earlier: dict[str, list[Sample]],
) -> list[tuple[float, float]]:
    pairs = []
    inputs.provide(contestant.inputs, workspace)
    for repeat in range(repeats):
        with tempfile.TemporaryDirectory(dir=workspace.data) as folder:
            samples, answers = {}, []
            for python in (sys.executable, other)[:: -1 if repeat % 2 else 1]:
                turn = Turn(workspace, Path(tempfile.mkdtemp(dir=folder)), earlier)
                command = [python if w == sys.executable else w for w in contestant.prepare(turn)]
                (warm if contestant.cached else evict)(contestant.files(workspace))
                samples[python] = measure(command, turn.folder)
                answers.append(contestant.collect(turn))
            if repeat == 0 and (
                difference := disagreement(*answers, case.tolerance, case.any_order)
            ):
                raise BenchError(f"the answers differ: {difference}")
        earlier.setdefault(contestant.name, []).append(samples[sys.executable])
        pairs.append((samples[sys.executable].seconds, samples[other].seconds))
    return pairs


def main() -> None:
    parser = shared_parser("python -m bench.regression", __doc__, BENCH / "results")
    parser.add_argument("python", help="the interpreter of the other installation")
    parser.add_argument("names", nargs="*", metavar="CASE-or-GROUP", help="default: all")
    options = parser.parse_args()
    workspace = open_workspace(options)
    for group, cases in GROUPS.items():
        for case in (c for c in cases if not options.names or {group, c.name} & {*options.names}):
            earlier: dict[str, list[Sample]] = {}
            for each in case.contestants:
                if not isinstance(each, Mpimr) or each.missing(workspace):
                    continue
                how = options.python, options.repeats or case.repeats, case
                name = f"{case.name}: {each.name}"
                try:
                    pairs = time_pairs(each, *how, workspace, earlier)
                except BenchError as error:  # the other one may lack what the case uses
                    print(f"{name:<56}{str(error).strip().splitlines()[-1]}", flush=True)
                    continue
                ours, theirs = map(statistics.median, zip(*pairs, strict=True))
                ratio = statistics.median(a / b for a, b in pairs)
                print(f"{name:<56}{ours:7.2f} s {theirs:7.2f} s {ratio:6.2f}x", flush=True)


if __name__ == "__main__":
    main()
