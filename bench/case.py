"""A case says what to time and what to expect. An outcome is what running it gave."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.contestants import Contestant
from bench.measure import Sample
from bench.targets import Target, Verdict
from bench.workspace import Workspace


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    contestants: list[Contestant]
    targets: list[Target] = field(default_factory=list)
    tolerance: float = 0.0  # between answers; exact by default
    repeats: int = 5
    any_order: bool = False  # of the rows of a table, which must then agree exactly
    floor: bool = True  # whether to time the floor of the first contestant too
    # What must last while the contestants run, such as a server.
    setting: Callable[[Workspace], AbstractContextManager[object]] = nullcontext


@dataclass
class Outcome:
    name: str
    title: str
    scale: float
    machine: str
    date: str
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    commands: dict[str, str] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # why a contestant has no samples
    agreed: list[str] = field(default_factory=list)  # whose answers were compared, and were equal
    errors: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    @property
    def label(self) -> str:
        """Runs at another scale are kept apart, so that a quick trial replaces no real result."""
        return self.name if self.scale == 1 else f"{self.name}@{self.scale:g}"

    def save(self, folder: Path) -> None:
        draft = folder / f"{self.label}.draft"
        draft.write_text(json.dumps(asdict(self), indent=1))
        draft.replace(folder / f"{self.label}.case.json")

    @classmethod
    def saved_in(cls, folder: Path) -> list["Outcome"]:
        return [cls._load(path) for path in sorted(folder.glob("*.case.json"))]

    @classmethod
    def _load(cls, path: Path) -> "Outcome":
        outcome = cls(**json.loads(path.read_text()))
        outcome.verdicts = [Verdict(**verdict) for verdict in outcome.verdicts]
        for name, samples in outcome.samples.items():
            outcome.samples[name] = [Sample(**sample) for sample in samples]
        return outcome
