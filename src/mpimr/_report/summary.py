"""The closing summary."""

from collections import Counter
from dataclasses import field, replace
from typing import Any, NamedTuple

from mpimr._base.classes import quick_dataclass
from mpimr._base.settings import Request
from mpimr._base.units import show_count, show_size
from mpimr._engine.context import Context
from mpimr._engine.trace import add_counters

MOST_STEPS = 20  # that each get a line. Beyond that, the steps of one job share one


class Step(NamedTuple):
    """One job of a chain."""

    job: str
    records: int
    rows: int
    bad_records: int

    def __str__(self) -> str:
        amounts = [f"{self.records:,} in, {self.rows:,} out"] * bool(self.records or self.rows)
        amounts += [f"{self.bad_records:,} bad"] * bool(self.bad_records)
        return ": ".join([self.job, *[", ".join(amounts)] * bool(amounts)])


@quick_dataclass
class Summary:
    job: str
    output: str
    ranks: int
    seconds: float
    counters: Counter[str]
    user_counters: Counter[str]
    notes: list[str]
    skipped: list[str]  # a few bad records
    steps: list[Step] = field(default_factory=list)

    def all_notes(self) -> list[str]:
        count, notes = self.counters, [*self.notes]
        if self.skipped:
            steps = sum(step.bad_records > 0 for step in self.steps)  # which may have met the same
            where = f" in all, in {steps} steps" * (steps > 1)
            notes.append(
                f"skipped {show_count(count['bad_records'], 'bad record')}{where}, such as"
            )
            notes += [f"  {example}" for example in self.skipped]
        return notes

    def __str__(self) -> str:
        count = self.counters
        amounts = [show_count(count[f"{n}s"], n) for n in ("cell", "record") if f"{n}s" in count]
        if steps := self._show_steps():  # a sum over them would mean nothing
            amounts = amounts[: "cells" in count]
        moved = count["input_bytes"] or count["output_bytes"]
        rate = (moved - count["resumed_bytes"]) / self.seconds
        speed = f" ({show_size(rate)}/s)" if rate else ""
        lines = [
            f"{self.job}: wrote {self.output} ({show_size(count['output_bytes'])})",
            *self.all_notes(),
            *steps,
            f"{', '.join([*amounts, show_size(moved)])} in {self.seconds:.2f} s "
            f"on {show_count(self.ranks, 'rank')}{speed}",
            f"shuffled {show_size(count['shuffled_bytes'])}, "
            f"spilled {show_size(count['spilled_bytes'])}",
            *(f"{name}: {value:,}" for name, value in sorted(self.user_counters.items())),
        ]
        return "\n  ".join(lines)

    def _show_steps(self) -> list[str]:
        if len(self.steps) < 2 or "records" not in self.counters:
            return []
        if len(self.steps) <= MOST_STEPS:
            return [f"{number}. {step}" for number, step in enumerate(self.steps, 1)]
        lines = []
        for job, count in Counter(step.job for step in self.steps).items():
            totals = map(
                sum, zip(*(step[1:] for step in self.steps if step.job == job), strict=True)
            )
            lines.append(str(Step(job, *totals)) + f", in {count} steps" * (count > 1))
        return lines

    def after(self, earlier: "Summary | None", output: str) -> "Summary":
        """Adds up a chain's jobs. Of those that did not write `output`, only cautions are noted."""
        if earlier is None:
            return self
        shown = earlier if earlier.output == output != self.output else self
        counters = add_counters([earlier.counters, self.counters])
        for name in [name for name in counters if name.startswith("output_")]:
            counters[name] = shown.counters[name]
        own = add_counters([earlier.user_counters, self.user_counters])
        cautions = [
            n for n in earlier.notes + self.notes if n.startswith(("ignored --", "also wrote"))
        ]
        notes = [*dict.fromkeys(shown.notes + cautions)]
        skipped = [*dict.fromkeys(earlier.skipped + self.skipped)][:3]
        return replace(
            shown,
            counters=counters,
            user_counters=own,
            notes=notes,
            skipped=skipped,
            steps=earlier.steps + self.steps,
        )

    def as_literal(self) -> dict[str, Any]:
        """For a checkpoint, from which `restored` makes it again."""
        counts = {"counters": self.counters, "user_counters": self.user_counters}
        steps = {"steps": [(job, *map(int, counts)) for job, *counts in self.steps]}
        return (
            vars(self)
            | steps
            | {key: {n: int(v) for n, v in c.items()} for key, c in counts.items()}
        )

    @classmethod
    def restored(cls, literal: dict[str, Any]) -> "Summary":
        counts = {name: Counter(literal[name]) for name in ("counters", "user_counters")}
        counts["counters"]["resumed_bytes"] = counts["counters"]["input_bytes"]
        steps = [Step(*step) for step in literal.get("steps", ())]
        return replace(cls(**literal), steps=steps, **counts)  # type: ignore[arg-type]

    def all_counters(self) -> dict[str, int]:
        return {**self.counters, **self.user_counters}


def summarise(request: Request, job: str, context: Context) -> Summary:
    """Merges every rank's counters and skipped records into one summary. Collective."""
    mine = context.counters, context.user_counters, context.skipped

    def combine(ranks: list[Any]) -> Summary:
        counters, user_counters, skipped = zip(*ranks, strict=True)
        total, notes = add_counters(counters), [*dict.fromkeys(context.notes)]
        total.update(shuffled_bytes=0, spilled_bytes=0, input_bytes=0)
        if examples := [*dict.fromkeys(example for some in skipped for example in some)][:3]:
            context.check_rejects(total["bad_records"], examples[0])
        user = add_counters(user_counters)
        step = Step(job.lstrip("_"), total["records"], total["output_rows"], total["bad_records"])
        return Summary(
            request.job, request.output, len(ranks), 0, total, user, notes, examples, [step]
        )

    return context.world.merge(mine, combine)
