"""The decorator `mr.product`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mpimr._base.errors import UsageError
from mpimr._kinds.job import Job, MatrixJob, Planner
from mpimr._kinds.products.plan import ALGORITHMS, ProductOptions, plan_product


class ProductJob(MatrixJob):
    _common = ProductOptions

    def _planner(self, options: dict[str, Any]) -> Planner:
        own, common = self._divide(options)
        if (algorithm := self._function(**own)) not in (None, *ALGORITHMS):
            raise UsageError(f"a product's algorithm is one of {', '.join(ALGORITHMS)}")
        return partial(plan_product, algorithm, common)


def product(function: Callable[..., str | None]) -> Job:
    """Makes a job that multiplies two matrices. `function` maps the job's options to an algorithm.

    That is "blocked", "broadcast", "one-pass", "two-pass", or None for the one that suits.

    >>> @mr.product
    ... def multiply(*, sparse=False):
    ...     return "two-pass" if sparse else None
    """
    return ProductJob(function)
