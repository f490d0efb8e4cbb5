"""The decorator `mr.product`."""

from collections.abc import Callable
from typing import Any

from mpimr._job import Job
from mpimr._options import Option, options_of
from mpimr._products.work import ProductOptions, ProductWork


class ProductJob(Job):
    def _options(self) -> tuple[Option, ...]:
        own = super()._options()
        names = {option.name for option in own}
        return own + tuple(o for o in options_of(ProductOptions) if o.name not in names)

    def _work(self, options: dict[str, Any]) -> ProductWork:
        common = dict(options)
        own = {option.name: common.pop(option.name) for option in super()._options()}
        return ProductWork(self._function(**own), ProductOptions(**common))


def product(function: Callable[..., str | None]) -> Job:
    """Makes a job that multiplies two matrices, of a function from options to an algorithm.

    That is "blocked", "broadcast", "one-pass", "two-pass", or None for the one that suits.
    """
    return ProductJob(function)
