"""Time mpimr and its peers side by side, check that they agree, and judge the targets.

The exit status is 1 if a program fails or answers differ. A missed target is only reported.
"""

import argparse
import sys

from bench.case import Case
from bench.cases import GROUPS
from bench.contestants import PEERS
from bench.options import open_workspace, shared_parser
from bench.plots import plot_outcome
from bench.report import target_table, write_report
from bench.runner import run_case
from bench.workspace import BENCH


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    known = {*GROUPS, *(case.name for cases in GROUPS.values() for case in cases)}
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no case or group is called {unknown[0]}; see --list")
    chosen = [
        (group, case)
        for group, cases in GROUPS.items()
        for case in cases
        if not options.names or {group, case.name} & set(options.names)
    ]
    if options.list:
        _print_cases(chosen)
        return 0

    workspace = open_workspace(options, options.hadoop_cluster)
    outcomes = []
    for _, case in chosen:
        outcome = run_case(case, workspace, options.repeats, options.without)
        for error in outcome.errors:
            print(f"{case.name}: {error}", file=sys.stderr)
        if not outcome.errors:
            plot_outcome(outcome, options.out / f"{outcome.label}.png")
        outcome.save(options.out)
        page = write_report(options.out)
        outcomes.append(outcome)
    print(f"\n{target_table(outcomes)}\n\nAll results: {page}")
    return 1 if any(outcome.errors for outcome in outcomes) else 0


def _parser() -> argparse.ArgumentParser:
    parser = shared_parser("python -m bench", __doc__, BENCH / "results")
    parser.add_argument("names", nargs="*", metavar="CASE-or-GROUP", help="default: all")
    parser.add_argument("--list", action="store_true", help="show the cases and their targets")
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        choices=PEERS,
        metavar="PEER",
        help="leave out one of %(choices)s; may be repeated",
    )
    parser.add_argument(
        "--hadoop-cluster",
        metavar="DIR",
        help="run Hadoop's jobs through `hadoop jar`, with their files in DIR on the cluster",
    )
    return parser


def _print_cases(chosen: list[tuple[str, Case]]) -> None:
    for group, case in chosen:
        print(f"{group:<14}{case.name:<24}{case.title}")
        for target in case.targets:
            print(f"{'':<40}{target.claim}: {target.goal}")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
