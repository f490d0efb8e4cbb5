"""Cuts a set of keys into ranges of about equal weight, from a sample."""

import numpy as np

from mpimr._base.types import concatenate
from mpimr._engine.store import RECORD_COST
from mpimr._ext.order import sort
from mpimr._ext.records import running_weights
from mpimr._ext.text import Text

Sample = tuple[Text, int]  # keys, and the weight of the records that each stands for
HEAD = 1024  # of a longer key, only so many bytes are sampled


def heads(keys: Text, skip: int = 0) -> Text:
    """Up to HEAD bytes of each key, after the first `skip`."""
    starts = keys.spans[:, 0] + skip
    return Text(keys.data, np.stack([starts, np.minimum(keys.spans[:, 1], starts + HEAD)], 1))


class Sampler:
    """Keeps a key's head for every `step` bytes of records. The step doubles when it is full."""

    def __init__(self, most_keys: int, most_bytes: int, skip: int = 0) -> None:
        """`skip` is a number of bytes that all keys start with."""
        self.weight, self._skip = 0, skip
        self._most_keys, self._most_bytes = most_keys, most_bytes
        self._step = RECORD_COST
        self._keys: list[bytes] = []
        self._bytes = 0

    def add(self, keys: Text, values: Text) -> None:
        if not len(keys):
            return
        ends = running_weights(keys, values, self.weight, RECORD_COST)
        self.weight = int(ends[-1])
        while True:
            if self.weight <= self._step * self._most_keys:
                marks = np.arange(len(self._keys) * self._step, self.weight, self._step)
                picked = Text(keys.data, keys.spans[ends.searchsorted(marks, "right")])
                picked = heads(picked, self._skip)
                size = self._bytes + int(picked.sizes().sum())
                if size <= self._most_bytes or len(self._keys) + len(picked) <= 2:
                    break
            self._downsample()
        self._keys += picked
        self._bytes = size

    def _downsample(self) -> None:
        self._keys, self._step = self._keys[::2], 2 * self._step
        self._bytes = sum(map(len, self._keys))

    def sample(self) -> Sample:
        return Text.of(self._keys), self._step


def splitters(samples: list[Sample], weight: int, most: int) -> Text:
    """Returns 1 to `most` distinct keys that cut the records into ranges of about `weight`."""
    keys = concatenate([keys for keys, _ in samples])
    if not len(keys):
        return Text.of([])
    order, _ = sort(keys, np.array([0, len(keys)]))
    steps = np.repeat([step for _, step in samples], [len(keys) for keys, _ in samples])
    ends = steps[order].cumsum()
    count = min(max(int(ends[-1]) // weight, 1), most)
    cuts = keys[order[ends.searchsorted(np.linspace(0, ends[-1], count + 2)[1:-1])]]
    return Text.of([*dict.fromkeys(cuts)])
