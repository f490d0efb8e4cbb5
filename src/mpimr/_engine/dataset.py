"""A dataset: the records that one stage leaves for the next."""

from collections.abc import Iterable, Iterator

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source
from mpimr._engine.splits import Split
from mpimr._engine.store import Store
from mpimr._ext.text import Text


class Dataset(Source):
    """Records that stay on the rank that made them, in runs that can spill and be saved.

    The stage that writes it opens and closes it. One later stage reads it, and so frees it.
    """

    is_pending = True
    _is_consumed = False

    def __init__(self, name: str) -> None:
        self.path = name  # it has no file, so messages show its name

    def open(self, state: str, context: Context) -> None:
        self.store, self._context = Store(context, 1, state), context

    def add(self, keys: Text, values: Text) -> None:
        self.store.add(keys, values, np.zeros(len(keys), np.int32))

    def close(self) -> None:
        """Collective."""
        self.store.seal()
        self.size = self._context.total(self.store.sizes[0])
        self.count = self._context.total(self.store.counts[0])

    def splits(self, context: Context) -> Iterator[Split]:
        return iter(())

    def local_splits(self) -> Iterable[Split]:
        return [Split(input=0, start=0, stop=1, size=int(self.store.sizes[0]))]

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        return (Batch([*records], self.path, "record {}".format) for records in self.consume())

    def consume(self) -> Iterator[tuple[Text, Text]]:
        """This rank's keys and values, in batches. Each run is freed once it has been read."""
        if self._is_consumed:
            raise RuntimeError(f"two stages read {self.path}, which the first one frees")
        self._is_consumed = True
        yield from self.store.consume(self._context.trace.advance)
