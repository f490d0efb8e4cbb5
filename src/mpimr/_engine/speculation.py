"""Maps splits of which other ranks may have copies. Only the first copy to finish leaves a trace.

A stage that can be checkpointed puts all that it makes into saved state or counters. So that is
held back until the dealer has said whether this copy counts.
"""

from collections.abc import Callable, Iterator

from mpimr._engine.context import COUNTED
from mpimr._engine.dealing import Dealing, Overtaken
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage
from mpimr._engine.watch import Watch


def map_copy(
    stage: Stage,
    map: Callable[[Iterator[Split]], None],
    flush: Callable[[], None],
    dealing: Dealing,
    watch: Watch,
    split: Split,
) -> bool:
    """Maps a split, and keeps its output only if this rank ended it first. Says whether it did."""
    context = stage.context
    counted = {name: getattr(context, name).copy() for name in COUNTED}
    skipped, done = len(context.skipped), context.trace.done
    with context.journal.holding() as release:
        try:
            map(iter([split]))
        except Overtaken:
            context.trace.end_split(finished=False)
            stage.forget()
        dealing.stop_racing()
        watch.end()
        flush()
    if dealing.claim():
        release()
        return True
    for name, before in counted.items():
        getattr(context, name).clear()
        getattr(context, name).update(before)
    del context.skipped[skipped:]
    context.trace.done = done
    context.counters["overtaken_splits"] += 1
    return False
