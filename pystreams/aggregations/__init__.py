"""The aggregations that `agg(...)` takes.

An aggregation skips the values for which `where` is false, and those whose field is None or a
missing dict key. If it has skipped them all, a count is 0, a list is empty, and any other result is
None. Each function raises `TopologyError` for an invalid argument.
"""

from pystreams.aggregations.definition import Aggregation, Field, Where
from pystreams.errors import TopologyError
from pystreams.lazy import import_extra

__all__ = [
    "Aggregation",
    "approx_count_distinct",
    "collect",
    "count",
    "count_distinct",
    "first",
    "last",
    "max",
    "max_by",
    "mean",
    "min",
    "min_by",
    "quantile",
    "stddev",
    "sum",
    "top_n",
]


def count(*, where: Where = None) -> Aggregation:
    """The number of values.

    Args:
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> bids = builder.stream("bids").group_by_key()
        >>> _ = bids.agg(result=ag.count(where=lambda bid: bid["price"] > 3), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     print(driver.store("rows").get("lamp")["result"])
        1
    """
    return Aggregation("count", None, where)


def sum(field: Field, *, where: Where = None) -> Aggregation:
    """The sum of `field`, which holds ints, floats or Decimals.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.sum("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     print(driver.store("rows").get("lamp")["result"])
        8
    """
    return Aggregation("sum", field, where)


def mean(field: Field, *, where: Where = None) -> Aggregation:
    """The arithmetic mean of `field`: a Decimal for Decimals, otherwise a float.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.mean("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     print(driver.store("rows").get("lamp")["result"])
        4.0
    """
    return Aggregation("mean", field, where)


def stddev(field: Field, *, where: Where = None) -> Aggregation:
    """The sample standard deviation of `field` as a float, or None for fewer than two values.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.stddev("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     print(driver.store("rows").get("lamp")["result"])
        1.4142135623730951
    """
    return Aggregation("stddev", field, where)


def min(field: Field, *, where: Where = None) -> Aggregation:
    """The lowest value of `field`.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.min("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     print(driver.store("rows").get("lamp")["result"])
        3
    """
    return Aggregation("min", field, where)


def max(field: Field, *, where: Where = None) -> Aggregation:
    """The highest value of `field`.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.max("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     print(driver.store("rows").get("lamp")["result"])
        5
    """
    return Aggregation("max", field, where)


def first(field: Field, *, where: Where = None) -> Aggregation:
    """`field` of the record with the lowest timestamp. The first to arrive wins a tie.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.first("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     print(driver.store("rows").get("lamp")["result"])
        5
    """
    return Aggregation("first", field, where)


def last(field: Field, *, where: Where = None) -> Aggregation:
    """`field` of the record with the highest timestamp. The last to arrive wins a tie.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.last("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     print(driver.store("rows").get("lamp")["result"])
        3
    """
    return Aggregation("last", field, where)


def min_by(field: Field, *, where: Where = None) -> Aggregation:
    """The whole value whose `field` is lowest. The earlier record wins a tie.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.min_by("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     print(driver.store("rows").get("lamp")["result"])
        {'price': 3}
    """
    return Aggregation("min_by", field, where)


def max_by(field: Field, *, where: Where = None) -> Aggregation:
    """The whole value whose `field` is highest. The earlier record wins a tie.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> _ = builder.stream("bids").group_by_key().agg(result=ag.max_by("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     print(driver.store("rows").get("lamp")["result"])
        {'price': 5}
    """
    return Aggregation("max_by", field, where)


def top_n(n: int, *, by: Field, where: Where = None) -> Aggregation:
    """A list of the whole values whose field `by` is highest, highest first. The earlier record
    wins a tie.

    Args:
        n: The maximum length of the list.
        by: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> bids = builder.stream("bids").group_by_key()
        >>> _ = bids.agg(result=ag.top_n(2, by="price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     driver.input("bids").pipe("lamp", {"price": 4})
        ...     print(driver.store("rows").get("lamp")["result"])
        [{'price': 5}, {'price': 4}]
    """
    return Aggregation("top_n", by, where, _validate_length(n, "top_n's n"))


def collect(field: Field | None = None, *, limit: int, where: Where = None) -> Aggregation:
    """A list of `field` of the newest records, oldest first.

    Args:
        field: A dict key or attribute name, a function of the value, or None for the whole value.
        limit: The maximum length of the list.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> bids = builder.stream("bids").group_by_key()
        >>> _ = bids.agg(result=ag.collect("price", limit=2), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     driver.input("bids").pipe("lamp", {"price": 4})
        ...     print(driver.store("rows").get("lamp")["result"])
        [5, 4]
    """
    return Aggregation("collect", field, where, _validate_length(limit, "collect's limit"))


def count_distinct(field: Field, *, where: Where = None) -> Aggregation:
    """The exact number of distinct values of `field`. Each takes one store entry.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Examples:
        >>> bids = builder.stream("bids").group_by_key()
        >>> _ = bids.agg(result=ag.count_distinct("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     print(driver.store("rows").get("lamp")["result"])
        2
    """
    return Aggregation("count_distinct", field, where)


def approx_count_distinct(field: Field, *, where: Where = None) -> Aggregation:
    """The number of distinct values of `field` in 4 KiB of state: exact up to 256, and above that
    with a standard error of 1.6%.

    Args:
        field: A dict key or attribute name, or a function of the value.
        where: A predicate that selects the values to aggregate.

    Raises:
        ConfigError: If the `sketches` extra is missing.

    Examples:
        >>> bids = builder.stream("bids").group_by_key()
        >>> _ = bids.agg(result=ag.approx_count_distinct("price"), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     print(driver.store("rows").get("lamp")["result"])
        2
    """
    import_extra("datasketch", "sketches")
    return Aggregation("approx_count_distinct", field, where)


def quantile(field: Field, q: float, *, where: Where = None) -> Aggregation:
    """The value of `field` at index `int(q * (count - 1))` in ascending order, as a float within 1%
    of it.

    Args:
        field: A dict key or attribute name, or a function of the value.
        q: The quantile, from 0 to 1.
        where: A predicate that selects the values to aggregate.

    Raises:
        ConfigError: If the `sketches` extra is missing.

    Examples:
        >>> bids = builder.stream("bids").group_by_key()
        >>> _ = bids.agg(result=ag.quantile("price", 0.5), store="rows")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("bids").pipe("lamp", {"price": 3})
        ...     driver.input("bids").pipe("lamp", {"price": 5})
        ...     driver.input("bids").pipe("lamp", {"price": 4})
        ...     print(round(driver.store("rows").get("lamp")["result"], 1))
        4.0
    """
    if isinstance(q, bool) or not isinstance(q, int | float) or not 0 <= q <= 1:
        raise TopologyError(f"quantile's q must be a number from 0 to 1, not {q!r}")
    import_extra("ddsketch", "sketches")
    return Aggregation("quantile", field, where, float(q))


def _validate_length(length: int, parameter: str) -> int:
    if type(length) is not int or length < 1:
        raise TopologyError(f"{parameter} must be an int of at least 1, not {length!r}")
    return length
