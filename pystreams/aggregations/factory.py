"""Chooses the accumulator that implements an `Aggregation`."""

from pystreams.aggregations import accumulators as appending
from pystreams.aggregations import retractable, sketches
from pystreams.aggregations.definition import Aggregation
from pystreams.aggregations.operands import to_descending_sort_key, to_sort_key
from pystreams.aggregations.whole_values import WholeValues


def create_accumulator(
    aggregation: Aggregation, tag: bytes, values: WholeValues
) -> appending.Accumulator:
    """`tag` separates its members from those of the row's other aggregations."""
    comparison = "<" if aggregation.function.startswith("min") else ">"
    match aggregation.function:
        case "count":
            return appending.Count()
        case "sum":
            return appending.Sum()
        case "mean":
            return appending.Mean()
        case "min" | "max":
            return appending.Extreme(comparison)
        case "first":
            return appending.First()
        case "last":
            return appending.Last()
        case "min_by" | "max_by" | "top_n":
            return appending.Ranking(comparison, aggregation.parameter, values)
        case "collect":
            return appending.Collect(
                aggregation.parameter, values if aggregation.keeps_values else None
            )
        case "count_distinct":
            return appending.CountDistinct(tag)
        case "approx_count_distinct":
            return sketches.ApproxCountDistinct()
    return create_retractable(aggregation, tag, values)


def create_retractable(
    aggregation: Aggregation, tag: bytes, values: WholeValues
) -> retractable.Retractable:
    match aggregation.function:
        case "count":
            return retractable.RetractableCount()
        case "sum" | "mean" | "stddev":
            return retractable.Moments(aggregation.function)
        case "quantile":
            return sketches.Quantile(aggregation.parameter)
        case "count_distinct" | "approx_count_distinct":  # HyperLogLog cannot remove
            return retractable.RetractableDistinct(tag)
    is_by_time = aggregation.function in ("first", "last", "collect")
    sort_key = to_sort_key if aggregation.function.startswith("min") else to_descending_sort_key
    return retractable.SortedMultiset(
        tag,
        None if is_by_time else sort_key,
        values if aggregation.keeps_values else None,
        aggregation.parameter,
        is_newest_first=aggregation.function in ("last", "collect"),
    )
