"""A plan, and the one runner that runs every plan. `execute` is the whole engine in outline."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Interrupted, Suspended
from mpimr._base.units import MIB
from mpimr._engine.assign import plan_waves
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.dealing import Dealing
from mpimr._engine.groups import Groups, group
from mpimr._engine.host_exchange import open_exchange
from mpimr._engine.speculation import map_copy
from mpimr._engine.splits import Split, tag, untag
from mpimr._engine.stage import Stage
from mpimr._engine.store import Store
from mpimr._engine.trace import Key
from mpimr._engine.watch import Watch
from mpimr._ext.text import Text

MOST_EARLY = 16  # splits


@quick_dataclass
class Plan:
    """The stages of a job, in the order that they run."""

    stages: Sequence[Stage]
    summarise: Callable[[], list[str]] = list  # returns the summary's lines. Collective


def run_plan(plan: Plan, context: Context) -> None:
    """Collective."""
    # Once glibc has freed a large block it reuses smaller ones, which saves page faults.
    np.empty(min(context.budget.run, 16 * MIB), np.uint8)
    context.journal.restore([stage.name for stage in plan.stages])
    with (watch := Watch(context)).running():
        for stage in plan.stages:
            execute(stage.resolve(), watch)
    context.notes[:0] = plan.summarise()


def execute(stage: Stage, watch: Watch) -> None:
    """Runs one stage: split, map, shuffle, reduce and write. Collective."""
    context = stage.context
    trace, journal = context.trace, context.journal
    dataset = stage.output if isinstance(stage.output, Dataset) else None
    if dataset:
        dataset.open(stage.state("dataset"), context)
    stage.start()
    # Saved runs fit only the number of partitions that they were made for.
    stage.partitions = stage.remember("partitions", lambda: stage.partitions)
    store = Store(context, stage.partitions, stage.state("runs"))
    journal.begin(stage.name, _saved_phases(stage), flush := partial(_flush, stage, store))

    trace.begin_step(stage.activity, stage.size)
    with trace.phase("map"):
        stage.prime(store)
        store.seal()
        _map(stage, store, flush, watch)
        stage.verify()
        stage.settle(store)
        store.seal()
    context.counters["shuffled_records"] += int(store.counts.sum())

    for start, stop in journal.reduced():  # before the job was stopped
        store.sizes[start:stop] = store.counts[start:stop] = 0
    waves = plan_waves(store, context, stage.owners)
    exchange = open_exchange(stage, store, waves)
    trace.begin_step("reduce", sum(int(wave.counts.sum()) for wave in waves))
    firsts = [int(wave.partitions.min()) for wave in waves]
    for number, (wave, following) in enumerate(zip(waves, [*waves[1:], None], strict=False)):
        if number:
            stage.reached(min(firsts[number:]))
        for delivery in journal.reducing(exchange.deliver(store, wave, following)):
            watch.begin(f"partition {delivery.partition:,} of the {stage.name} stage")
            with trace.phase("reduce"):
                groups = group(delivery, context, stage.sorts_keys)
                stage.reduce(delivery.partition, _track_keys(groups, stage))
            trace.advance(delivery.count)
            context.poll()
            watch.end()

    store.runs.clear()  # so that their memory can hold the output
    del exchange
    stage.finish()
    if dataset:
        dataset.close()


def _map(stage: Stage, store: Store, flush: Callable[[], None], watch: Watch) -> None:
    """Maps the splits that this rank is dealt, and then those that only it holds. Collective."""
    context, journal = stage.context, stage.context.journal
    speculates = context.engine.speculate and "map" in _saved_phases(stage)
    dealing = Dealing(stage.name, context, speculates)
    local = journal.unmapped(tag(source.local_splits() for source in stage.inputs))

    def map(splits: Iterator[Split]) -> None:
        stage.map(_track_splits(splits, stage, watch), store)

    with dealing.of(journal.unmapped(stage.splits())), _confirming(stage, watch):
        if speculates:
            journal.each(dealing, partial(map_copy, stage, map, flush, dealing, watch))
            map(iter(local))
        else:
            for splits in journal.intervals(chain(_prefetched(dealing, stage), local)):
                map(splits)


def _prefetched(splits: Iterable[Split], stage: Stage) -> Iterator[Split]:
    """Takes splits early, to hide a store's delay. A rank with many small ones takes ever more."""
    context, held = stage.context, deque[Split]()
    if not context.prefetches:
        yield from splits
        return
    for taken, split in enumerate(splits):
        stage.prefetch(split)
        held.append(split)
        while len(held) > min(1 + taken // 4, MOST_EARLY) or (
            len(held) > 1 and sum(each.size for each in held) > context.budget.batch
        ):
            yield held.popleft()
    yield from held


@contextmanager
def _confirming(stage: Stage, watch: Watch) -> Iterator[None]:
    """Lets a failure stand only if no wrong guess about the input can have caused it."""
    try:
        yield
    except Exception as error:
        watch.end()
        if not isinstance(error, Interrupted | Suspended):
            for source in stage.inputs:
                source.confirm(stage.context)
        raise


def _saved_phases(stage: Stage) -> list[str]:
    """A dataset's records have no place that a save could mark done, so their map is not saved."""
    reads_dataset = any(isinstance(source, Dataset) for source in stage.inputs)
    return [phase for phase in stage.resumes if phase != "map" or not reads_dataset]


def _flush(stage: Stage, store: Store) -> None:
    stage.flush()
    store.seal()


def _track_splits(splits: Iterator[Split], stage: Stage, watch: Watch) -> Iterator[Split]:
    context = stage.context
    for split in splits:
        while context.deferred:
            context.deferred.pop()()
        watch.begin(stage.locate(split))
        context.trace.begin_split(split.size)
        yield split
        context.trace.end_split()
        if not context.journal.progress.stopped:
            context.counters.update(splits=1, input_bytes=split.size * _is_input(split, stage))
        context.poll()
        watch.end()


def _is_input(split: Split, stage: Stage) -> bool:
    """Whether it is the user's data, and not what an earlier stage made of that."""
    is_dataset = stage.inputs and isinstance(stage.inputs[untag(split)[0]], Dataset)
    return stage.counts_input and not is_dataset


def _track_keys(batches: Iterator[Groups], stage: Stage) -> Iterator[Groups]:
    """Passes the groups on, and records the key with the most records for the report."""
    trace, key, records = stage.context.trace, None, 0
    for groups in batches:
        if trace.detailed and len(groups.keys):
            found, count = _commonest(groups, stage.sorts_keys or not groups.whole)
            goes_on = not groups.whole and found[0] == key  # a large key comes in several parts
            key, records = found[0], count + (records if goes_on else 0)
            if records > trace.stats.heaviest.records and (name := stage.show_key(found)):
                trace.stats.heaviest = Key(records, name[:80], records / trace.steps[-1].total)
        yield groups


def _commonest(groups: Groups, is_grouped: bool) -> tuple[Text, int]:
    """A key and its records. If they are not grouped, a sample finds any key that matters."""
    sample = groups
    if not is_grouped:
        step = len(groups.keys) // 2048 + 1
        sample = Groups.of(groups.keys[::step], groups.values[::step])
    most = int((counts := np.diff(sample.bounds)).argmax())
    key = sample.keys[most : most + 1]
    is_counted = is_grouped or counts[most] < 8
    return key, int(counts[most] if is_counted else np.count_nonzero(groups.keys == key[0]))
