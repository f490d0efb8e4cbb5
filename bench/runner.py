"""Running a case: rounds in which each contestant takes a turn, then the verdicts."""

import datetime
import platform
import re
import shlex
import tempfile
from collections.abc import Collection
from pathlib import Path

from bench import inputs
from bench.answers import disagreement
from bench.case import Case, Outcome
from bench.contestants import Contestant, Turn, floor_under
from bench.measure import evict, measure, warm
from bench.targets import Figures
from bench.workspace import CORES, BenchError, Workspace

SLOW_PEERS, SLOW_PEER_RUNS = ("hadoop", "spark"), 3  # a run of theirs takes minutes


def run_case(
    case: Case,
    workspace: Workspace,
    repeats: int | None = None,
    without: Collection[str] = (),
    cap: float | None = None,
) -> Outcome:
    print(f"{case.name}: {case.title}", flush=True)
    today = datetime.date.today().isoformat()
    outcome = Outcome(case.name, case.title, workspace.scale, _describe_machine(), today)
    contestants = case.contestants + [floor_under(case.contestants[0])] * case.floor
    for contestant in contestants:
        reason = "left out" if contestant.peer in without else contestant.missing(workspace)
        if reason:
            outcome.absent[contestant.name] = f"not run: {reason}"

    try:
        present = [each for each in contestants if each.name not in outcome.absent]
        inputs.provide((item for each in present for item in each.inputs), workspace)
        # Alternating spreads a machine's slow spells over all of the contestants.
        with case.setting(workspace):
            for done in range(repeats or case.repeats):
                if done == SLOW_PEER_RUNS:
                    contestants = [each for each in contestants if each.peer not in SLOW_PEERS]
                _run_round(contestants, case, workspace, cap, outcome)
    except BenchError as error:
        outcome.errors.append(str(error))

    if not outcome.errors:  # the time of a failed or wrong run proves nothing
        outcome.verdicts = [target.judge(Figures(outcome.samples)) for target in case.targets]
    return outcome


def _run_round(
    contestants: list[Contestant],
    case: Case,
    workspace: Workspace,
    cap: float | None,
    outcome: Outcome,
) -> None:
    first_answers: dict[str, tuple[str, Path]] = {}
    with tempfile.TemporaryDirectory(prefix="round-", dir=workspace.data) as folder:
        for contestant in contestants:
            if contestant.name in outcome.absent:
                continue
            turn = Turn(workspace, Path(tempfile.mkdtemp(dir=folder)), outcome.samples)
            answer = _take_turn(contestant, turn, cap, outcome)
            if answer is None:
                continue
            name = contestant.name
            other, expected = first_answers.setdefault(contestant.answer, (name, answer))
            if other == name:
                continue
            if difference := disagreement(expected, answer, case.tolerance, case.any_order):
                raise BenchError(f"{other} and {name} disagree: {difference}")
            if (pair := f"{other} = {name}") not in outcome.agreed:
                outcome.agreed.append(pair)


def _take_turn(
    contestant: Contestant, turn: Turn, cap: float | None, outcome: Outcome
) -> Path | None:
    """Time one run and return its answer. A contestant that fails takes no more turns."""
    name = contestant.name
    try:
        command = contestant.prepare(turn)
        outcome.commands[name] = shlex.join(command)
        (warm if contestant.cached else evict)(contestant.files(turn.workspace))
        sample = measure(command, turn.folder, cap)
        sample.stats.update(contestant.figures(turn))
        answer = contestant.collect(turn)
        if answer and not answer.exists():
            raise BenchError(f"it wrote no {answer.name}")
    except TimeoutError:
        outcome.absent[name] = f"over {cap:g} s"
    except BenchError as error:
        outcome.absent[name] = "failed"
        outcome.errors.append(f"{name} failed: {error}")
    else:
        outcome.samples.setdefault(name, []).append(sample)
        print(f"  {name:<28}{sample.seconds:9.2f} s{sample.peak / 1e6:8.0f} MB", flush=True)
        return answer
    outcome.samples.pop(name, None)
    print(f"  {name:<28}{outcome.absent[name]}", flush=True)
    return None


def _describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{CORES} cores of {processor}, {platform.system()}, Python {platform.python_version()}"
