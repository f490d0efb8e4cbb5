"""The decorator `mr.product`."""

from collections.abc import Callable
from typing import Any

from mpimr._kinds.job import Job, JobOfAKind
from mpimr._kinds.products.work import ProductOptions, ProductWork


class ProductJob(JobOfAKind):
    _common = ProductOptions

    def _work(self, options: dict[str, Any]) -> ProductWork:
        own, common = self._divide(options)
        return ProductWork(self._function(**own), common)


def product(function: Callable[..., str | None]) -> Job:
    """Makes a job that multiplies two matrices. `function` maps the job's options to an algorithm.

    That is "blocked", "broadcast", "one-pass", "two-pass", or None for the one that suits.

    >>> @mr.product
    ... def multiply(*, sparse=False):
    ...     return "two-pass" if sparse else None
    """
    return ProductJob(function)
