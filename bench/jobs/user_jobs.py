"""Jobs on tables, as a user would write them from the manual."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np

import mpimr as mr

READINGS = mr.table(station=str, celsius=float)
SALES = mr.table(customer=int, amount=float)
EVENT = {"id": int, "time": str, "user": int, "page": str, "amount": float, "note": str}

Q1_LAST_DAY = np.datetime64("1998-09-02")
Q3_DAY = np.datetime64("1995-03-15")


@mr.job(input=READINGS, batch=True, reduce=mr.mean, columns=["station", "celsius"])
def station_means(station: mr.Text, celsius: np.ndarray) -> Iterator[tuple]:
    yield station, celsius


@mr.job(input=READINGS, reduce=mr.mean, columns=["station", "celsius"])
def station_means_by_record(station: str, celsius: float) -> Iterator[tuple]:
    yield station, celsius


@mr.job(input=READINGS, batch=True, reduce=mr.median, columns=["station", "celsius"])
def station_medians(station: mr.Text, celsius: np.ndarray) -> Iterator[tuple]:
    yield station, celsius


@mr.job(input=SALES, batch=True, reduce=mr.sum, columns=["customer", "amount"])
def customer_totals(customer: np.ndarray, amount: np.ndarray) -> Iterator[tuple]:
    yield customer, amount


@mr.job(batch=True, reduce=mr.sum, sort=False, columns=["customer", "amount"])
def unsorted_totals(customer: np.ndarray | mr.Text, amount: np.ndarray) -> Iterator[tuple]:
    yield customer, amount


@mr.job(
    input=SALES, batch=True, reduce=mr.join(), sort=False, columns=["customer", "amount", "region"]
)
def sales_with_regions(customer: np.ndarray, amount: np.ndarray) -> Iterator[tuple]:
    yield customer, amount


@sales_with_regions.also(input=mr.table(customer=int, region=str), batch=True)
def _regions(customer: np.ndarray, region: mr.Text) -> Iterator[tuple]:
    yield customer, region


@mr.job(
    input=mr.table(page=str, amount=float), batch=True, reduce=mr.sum, columns=["page", "amount"]
)
def page_totals(page: mr.Text, amount: np.ndarray) -> Iterator[tuple]:
    yield page, amount


@mr.job(input=mr.table(**EVENT), batch=True, sort=False, columns=list(EVENT))
def large_events(
    id: np.ndarray,
    time: mr.Text,
    user: np.ndarray,
    page: mr.Text,
    amount: np.ndarray,
    note: mr.Text,
) -> Iterator[tuple]:
    keep = amount >= 750
    yield None, (id[keep], time[keep], user[keep], page[keep], amount[keep], note[keep])


@mr.job(
    input=mr.table(
        l_returnflag=str,
        l_linestatus=str,
        l_quantity=float,
        l_extendedprice=float,
        l_discount=float,
        l_tax=float,
        l_shipdate=date,
    ),
    batch=True,
    reduce=(mr.sum, mr.sum, mr.sum, mr.sum, mr.mean, mr.mean, mr.mean, mr.count),
    columns=[
        *("l_returnflag", "l_linestatus"),
        *("sum_qty", "sum_base_price", "sum_disc_price", "sum_charge"),
        *("avg_qty", "avg_price", "avg_disc", "count_order"),
    ],
)
def tpch_q1(
    flag: mr.Text,
    status: mr.Text,
    quantity: np.ndarray,
    price: np.ndarray,
    discount: np.ndarray,
    tax: np.ndarray,
    shipped: np.ndarray,
) -> Iterator[tuple]:
    keep = shipped <= Q1_LAST_DAY
    quantity, price, discount = quantity[keep], price[keep], discount[keep]
    discounted = price * (1 - discount)
    charge = discounted * (1 + tax[keep])
    yield (
        (flag[keep], status[keep]),
        (quantity, price, discounted, charge, quantity, price, discount, 1),
    )


@mr.job(
    input=mr.table(o_custkey=int, o_orderkey=int, o_orderdate=date, o_shippriority=int),
    batch=True,
    reduce=mr.join(),
    sort=False,
    columns=["customer", "order", "day", "priority"],
)
def _orders(
    customer: np.ndarray, order: np.ndarray, day: np.ndarray, priority: np.ndarray
) -> Iterator[tuple]:
    keep = day < Q3_DAY
    yield customer[keep], (order[keep], day[keep], priority[keep])


@_orders.also(input=mr.table(c_custkey=int, c_mktsegment=str), batch=True)
def _builders(customer: np.ndarray, segment: mr.Text) -> Iterator[tuple]:
    yield customer[segment == "BUILDING"], None


@mr.job(
    input=mr.table(l_orderkey=int, l_extendedprice=float, l_discount=float, l_shipdate=date),
    batch=True,
    reduce=mr.join(),
    sort=False,
    columns=["order", "revenue", "day", "priority"],
)
def _unshipped(
    order: np.ndarray, price: np.ndarray, discount: np.ndarray, shipped: np.ndarray
) -> Iterator[tuple]:
    keep = shipped > Q3_DAY
    yield order[keep], price[keep] * (1 - discount[keep])


@_unshipped.also(input=mr.table(order=int, day=date, priority=int), batch=True)
def _by_order(order: np.ndarray, day: np.ndarray, priority: np.ndarray) -> Iterator[tuple]:
    yield order, (day, priority)


@mr.job(
    input=mr.table(order=int, day=date, priority=int, revenue=float),
    batch=True,
    reduce=mr.sum,
    top=10,
    columns=["l_orderkey", "o_orderdate", "o_shippriority", "revenue"],
)
def _largest(
    order: np.ndarray, day: np.ndarray, priority: np.ndarray, revenue: np.ndarray
) -> Iterator[tuple]:
    yield (order, day, priority), revenue


@mr.steps
def tpch_q3(lineitem: Path, orders: Path, customer: Path, *, output: Path) -> None:
    """The ten unshipped orders of the building trade that are worth the most."""
    placed = mr.run(_orders, orders, customer)
    items = mr.run(_unshipped, lineitem, placed)
    mr.run(_largest, items, output=output)
