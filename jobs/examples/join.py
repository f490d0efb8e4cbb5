"""Two inputs, each with its own mapper, that meet at one reducer.

mpimr run mpimr.jobs.examples.join:join customers.csv orders.csv -o spending.csv
"""

import math
from collections.abc import Iterator

import mpimr as mr


def spending(
    customer: int, names: list[str], amounts: list[float]
) -> Iterator[tuple[int, tuple[str, int, float]]]:
    """It gets a list of values from each input. Either may be empty."""
    if not names:
        mr.increment("orders with no customer", len(amounts))
    for name in names:
        yield customer, (name, len(amounts), math.fsum(amounts))  # the same in any order


@mr.job(input=mr.csv(id=int, name=str), reduce=spending, columns=["id", "name", "orders", "amount"])
def join(id: int, name: str) -> Iterator[tuple[int, str]]:
    """What each customer has spent, from a CSV file of customers and one of orders."""
    yield id, name


@join.also(input=mr.csv(customer=int, amount=float))
def orders(customer: int, amount: float) -> Iterator[tuple[int, float]]:
    yield customer, amount
