"""Repeat the experiments of both studies.

On a cluster, give each shape its own label and a data folder that every node sees:
python -m bench.studies --study first --launcher "srun --mpi=pmi2" --ranks 21 --label 3x7
"""

import argparse
import itertools
import sys
from pathlib import Path

from bench.case import Outcome
from bench.options import amount, count, open_workspace, shared_parser
from bench.studies import first, second
from bench.workspace import BENCH, CORES


def main() -> int:
    options = _parser().parse_args()
    label = options.label or f"{options.ranks}-ranks"
    options.out /= label if options.scale == 1 else f"{label}@{options.scale:g}"
    workspace = open_workspace(options)
    studies = {
        "first": first.run(
            workspace, options.sides, options.ranks, options.repeats or 1, options.cap
        ),
        "second": second.run(workspace, options.repeats or 3, options.cap),
    }
    chosen = [studies[options.study]] if options.study else studies.values()

    failed = False
    for outcome in itertools.chain(*chosen):
        for error in outcome.errors:
            print(f"{outcome.name}: {error}", file=sys.stderr)
            failed = True
        outcome.save(options.out)
        page = _write_report(options.out)  # after each step, since a time limit may end the sweep
    print(f"\nResults: {page}")
    return 1 if failed else 0


def _parser() -> argparse.ArgumentParser:
    parser = shared_parser("python -m bench.studies", __doc__, BENCH / "results" / "studies")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--study", choices=("first", "second"), help="default: both")
    add("--ranks", type=count, default=CORES, metavar="N", help="for the first study")
    add("--sides", type=count, nargs="+", default=first.SIDES, metavar="N", help="likewise")
    add("--cap", type=amount, default=120, metavar="SECONDS", help="for each run (default: 120)")
    add("--label", metavar="NAME", help="names this sweep's folder of results, such as 3x7")
    return parser


def _write_report(folder: Path) -> Path:
    outcomes = Outcome.saved_in(folder)
    machines = "; ".join(sorted({outcome.machine for outcome in outcomes}))
    parts = [f"# The studies, repeated: {folder.name}", f"Launched from {machines}."]
    parts += first.report(outcomes, folder) + second.report(outcomes)
    parts += [f"```\n{each.name}: {error}\n```" for each in outcomes for error in each.errors]
    page = folder / "results.md"
    page.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return page


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
