"""The closing summary."""

from collections import Counter
from dataclasses import replace
from typing import Any

from mpimr._base.classes import quick_dataclass
from mpimr._base.settings import Request
from mpimr._base.units import show_count, show_size
from mpimr._engine.context import Context
from mpimr._engine.trace import add_counters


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

    def all_notes(self) -> list[str]:
        count, notes = self.counters, [*self.notes]
        if self.skipped:
            notes.append(f"skipped {show_count(count['bad_records'], 'bad record')}, such as")
            notes += [f"  {example}" for example in self.skipped]
        return notes

    def __str__(self) -> str:
        count = self.counters
        amounts = [show_count(count[f"{n}s"], n) for n in ("cell", "record") if f"{n}s" in count]
        moved = count["input_bytes"] or count["output_bytes"]
        rate = (moved - count["resumed_bytes"]) / self.seconds
        speed = f" ({show_size(rate)}/s)" if rate else ""
        lines = [
            f"{self.job}: wrote {self.output} ({show_size(count['output_bytes'])})",
            *self.all_notes(),
            f"{', '.join([*amounts, show_size(moved)])} in {self.seconds:.2f} s "
            f"on {show_count(self.ranks, 'rank')}{speed}",
            f"shuffled {show_size(count['shuffled_bytes'])}, "
            f"spilled {show_size(count['spilled_bytes'])}",
            *(f"{name}: {value:,}" for name, value in sorted(self.user_counters.items())),
        ]
        return "\n  ".join(lines)

    def after(self, earlier: "Summary | None", output: str) -> "Summary":
        """Adds up a chain's jobs. Of those that did not write `output`, only cautions are noted."""
        if earlier is None:
            return self
        shown = earlier if earlier.output == output != self.output else self
        counters = add_counters([earlier.counters, self.counters])
        for name in [name for name in counters if name.startswith("output_")]:
            counters[name] = shown.counters[name]
        own = add_counters([earlier.user_counters, self.user_counters])
        cautions = [n for n in earlier.notes + self.notes if n.startswith("ignored --")]
        notes = [*dict.fromkeys(shown.notes + cautions)]
        skipped = [*dict.fromkeys(earlier.skipped + self.skipped)][:3]
        return replace(shown, counters=counters, user_counters=own, notes=notes, skipped=skipped)

    def as_literal(self) -> dict[str, Any]:
        """For a checkpoint, from which `restored` makes it again."""
        counts = {"counters": self.counters, "user_counters": self.user_counters}
        return vars(self) | {key: {n: int(v) for n, v in c.items()} for key, c in counts.items()}

    @classmethod
    def restored(cls, literal: dict[str, Any]) -> "Summary":
        counts = {name: Counter(literal[name]) for name in ("counters", "user_counters")}
        counts["counters"]["resumed_bytes"] = counts["counters"]["input_bytes"]
        return replace(cls(**literal), **counts)  # type: ignore[arg-type]

    def all_counters(self) -> dict[str, int]:
        return {**self.counters, **self.user_counters}


def summarise(request: Request, context: Context) -> Summary:
    """Merges every rank's counters and skipped records into one summary. Collective."""
    mine = context.counters, context.user_counters, context.skipped

    def combine(ranks: list[Any]) -> Summary:
        counters, user_counters, skipped = zip(*ranks, strict=True)
        total, notes = add_counters(counters), [*dict.fromkeys(context.notes)]
        total.update(shuffled_bytes=0, spilled_bytes=0, input_bytes=0)
        if examples := [*dict.fromkeys(example for some in skipped for example in some)][:3]:
            context.check_rejects(total["bad_records"], examples[0])
        user = add_counters(user_counters)
        return Summary(request.job, request.output, len(ranks), 0, total, user, notes, examples)

    return context.world.merge(mine, combine)
